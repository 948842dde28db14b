"""Patching, unpatching, and SDKs that have changed."""

import importlib
import subprocess
import sys

import pytest
from pytest import approx

import stepguard
from stepguard import BudgetExceeded, BudgetGuard, LoopGuard, Tracer, patch_openai, unpatch_openai
from stepguard.providers import _PATCHES, check_sdks, unpatch_all
from stepguard.testing import CapturingSink
from tests.support.model_clients import Chat


def owner(point):
    return getattr(importlib.import_module(point.module), point.owner)


def methods():
    return [vars(owner(point)).get(point.name) for patch in _PATCHES for point in patch.points]


def test_patching_twice_meters_once_and_one_unpatch_restores_the_sdk(connect, kind, server):
    api, budget, before = connect(kind), BudgetGuard(max_cost_usd=5), methods()
    tracer = Tracer(guards=[budget])
    api.patch(tracer, budget)
    getattr(stepguard, f"patch_{kind.sdk}_async")(tracer)
    api.call()
    assert (budget.state.cost_used, budget.state.calls_used) == (approx(float(server.bill)), 1)
    getattr(stepguard, f"unpatch_{kind.sdk}")()
    getattr(stepguard, f"unpatch_{kind.sdk}_async")()
    api.call()
    assert budget.state.calls_used == 1
    assert methods() == before


def test_patching_again_keeps_the_budget_given_before(connect):
    api, tracer, budget = connect(Chat), Tracer(), BudgetGuard(max_calls=5)
    patch_openai(tracer, budget_guard=budget)
    patch_openai(tracer)
    api.call()
    assert budget.state.calls_used == 1


def test_the_budgets_of_all_patching_tracers_apply_until_each_lets_go(connect):
    api, small, large = connect(Chat), BudgetGuard(max_calls=1), BudgetGuard(max_calls=5)
    first, second = Tracer(guards=[small]), Tracer(guards=[large])
    patch_openai(first)
    patch_openai(second)
    api.call()
    with pytest.raises(BudgetExceeded):
        api.call()
    unpatch_openai(first)
    api.call()
    assert (small.state.calls_used, large.state.calls_used) == (1, 2)


def test_an_observing_tracer_does_not_weaken_an_enforcing_one(connect):
    api = connect(Chat)
    patch_openai(Tracer(guards=[BudgetGuard(max_calls=1)]))
    patch_openai(Tracer(guards=[BudgetGuard(max_calls=5)], mode="observe"))
    api.call()
    with pytest.raises(BudgetExceeded):
        api.call()


def test_a_call_is_written_to_the_trace_of_its_run(connect, meter):
    api, sink = connect(Chat), CapturingSink()
    metered = meter(api)
    with Tracer(sink).trace("agent") as root, root.span("plan") as plan:
        api.call()
    assert [event["parent_id"] for event in sink.events if "model" in event] == [plan.span_id]
    assert metered.spent > 0
    assert not metered.calls


def test_a_stream_outlives_the_patch(connect, server, meter):
    api = connect(Chat)
    metered = meter(api)
    stream = api.call(stream=True)
    unpatch_all()
    assert all(chunk.choices for chunk in stream)
    assert metered.spent == approx(float(server.bill))


def test_another_librarys_wrapper_survives_unpatching(connect, meter):
    from openai._base_client import SyncAPIClient

    api, seen = connect(Chat), []
    first = meter(api)
    ours = SyncAPIClient.request
    SyncAPIClient.request = lambda *arguments, **named: seen.append(1) or ours(*arguments, **named)
    try:
        unpatch_openai()
        api.call()
        second = meter(api)
        api.call()
    finally:
        SyncAPIClient.request = ours
    assert (len(seen), len(first.calls), len(second.calls)) == (2, 0, 1)


@pytest.mark.parametrize("patch", _PATCHES, ids=lambda patch: patch.name)
@pytest.mark.parametrize("change", ["removed", "renamed"])
def test_a_moved_patch_point_fails_loudly_and_patches_nothing(monkeypatch, patch, change):
    point = patch.points[-1]
    if change == "removed":
        monkeypatch.delattr(owner(point), point.name)
    else:
        monkeypatch.setattr(owner(point), point.name, lambda self, other: None)
    before = methods()
    with pytest.raises(RuntimeError, match=f"{patch.package} .*{point.name}"):
        getattr(stepguard, f"patch_{patch.name}")(Tracer())
    assert [status.name for status in check_sdks() if status.problem] == [patch.name]
    assert methods() == before


def test_checking_the_sdks_patches_nothing():
    before = methods()
    assert [(status.name, bool(status.version), status.problem) for status in check_sdks()] == [
        (name, True, None) for name in ("openai", "anthropic", "gemini")
    ]
    assert methods() == before


def test_a_missing_sdk_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.genai", None)
    with pytest.raises(ImportError, match="pip install google-genai"):
        stepguard.patch_gemini(Tracer())
    assert check_sdks()[2].version is None


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="takes a Tracer, not BudgetGuard"):
        patch_openai(BudgetGuard(max_calls=1))
    with pytest.raises(TypeError, match="must be a BudgetGuard, not LoopGuard"):
        patch_openai(Tracer(), LoopGuard())


def test_importing_the_patches_imports_no_sdk():
    code = "import sys, stepguard.providers; print({'openai', 'anthropic', 'google'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
