"""What a call is charged, on every API, against the server's own bill."""

import asyncio
import socket
import threading

import pytest
from pytest import approx

from stepguard import (
    BudgetExceeded,
    BudgetGuard,
    CostCeilingGuard,
    GuardedReActAgent,
    GuardError,
    Run,
    StepOutput,
    Tracer,
    UnknownModelError,
    register_price,
)
from stepguard.testing import CapturingSink
from tests.support.model_clients import Chat
from tests.support.model_server import Reply


def test_a_call_is_charged_what_it_was_billed(api, server, meter):
    metered = meter(api)
    server.script(Reply(text="Fine, thanks", input_tokens=1200, output_tokens=340))
    with metered.tracer.trace("agent") as root:
        assert api.text(api.call()) == "Fine, thanks"
    assert metered.spent == approx(float(server.bill)) == root.run.cost_used
    assert (metered.budget.state.tokens_used, metered.budget.state.calls_used) == (1540, 1)
    (call,) = metered.calls
    assert (call["parent_id"], call["model"], call["cost_usd"]) == (
        root.span_id,
        api.model,
        approx(metered.spent),
    )
    assert call["usage"]["total_tokens"] == 1540
    assert not call.get("estimated")


def test_a_request_that_fits_is_sent_as_it_was(api, server, meter):
    api.call(cap=500)
    meter(api)
    api.call(cap=500)
    assert server.requests[0].body == server.requests[1].body


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_a_rejected_call_costs_nothing_and_its_error_is_unchanged(api, server, meter, status):
    server.default = Reply(status=status)
    with pytest.raises(Exception, match="scripted") as plain:
        api.call()
    attempts = len(server.requests)
    metered = meter(api)
    with pytest.raises(plain.type) as patched:
        api.call()
    assert str(patched.value) == str(plain.value)
    assert metered.spent == 0
    assert metered.budget.state.calls_used == attempts
    assert metered.calls[0]["error"]


def test_a_call_that_never_connects_costs_nothing(connect, kind, is_async, meter):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        api = connect(kind, f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}", is_async=is_async)
        metered = meter(api)
        with pytest.raises(Exception, match=r"(?i)connect"):
            api.call()
    assert metered.spent == 0


@pytest.mark.parametrize("mishap", [{"hang": True}, {"drop": True}, {"status": 504}], ids=str)
def test_an_attempt_of_unknown_outcome_is_charged_in_full_though_retried(
    connect, kind, is_async, server, meter, mishap
):
    api = connect(kind, is_async=is_async, retries=1, timeout=0.5 if "hang" in mishap else 30)
    if kind.sdk == "gemini" and "drop" in mishap:
        server.script(Reply(output_tokens=1000, **mishap))
    server.script(Reply(output_tokens=1000, **mishap))
    metered = meter(api)
    try:
        api.call(cap=1000)
    except Exception as error:
        assert kind.sdk == "gemini" and not isinstance(error, GuardError)
    lost = metered.calls[0]
    assert lost["estimated"] and lost["error"] and lost["usage"]["output_tokens"] == 1000
    assert metered.spent >= float(server.bill)
    assert metered.budget.state.calls_used == len(server.requests) == len(metered.calls)


def test_a_retry_that_the_budget_cannot_pay_for_is_not_sent(connect, kind, is_async, server, meter):
    api = connect(kind, is_async=is_async, retries=3)
    server.default = Reply(status=504)
    metered = meter(api, 1100 * kind.price_out)
    with pytest.raises(BudgetExceeded):
        api.call(cap=1000)
    assert len(server.requests) == 1
    assert 1000 * kind.price_out < metered.spent <= 1100 * kind.price_out


def test_a_retry_gets_the_output_that_is_left(connect, kind, is_async, server, meter):
    api = connect(kind, is_async=is_async, retries=1)
    server.script(Reply(status=504))
    meter(api, 1600 * kind.price_out)
    api.call(cap=1000)
    assert server.requests[0].output_cap == 1000
    assert 500 < server.requests[1].output_cap < 600


def test_a_cancelled_call_is_charged_in_full(connect, kind, server, meter):
    api = connect(kind, is_async=True)
    metered = meter(api)
    server.script(Reply(hang=True, output_tokens=1000))

    async def cancel():
        task = asyncio.ensure_future(api.api.call(cap=1000))
        while not server.requests:
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    api.wait(cancel())
    assert metered.spent >= float(server.bill) > 0
    assert metered.calls[0]["estimated"]


@pytest.mark.parametrize("cap", [None, 8000])
def test_the_output_cap_is_lowered_to_what_is_left(api, server, meter, cap):
    metered = meter(api, 1000 * api.price_out)
    assert api.text(api.call(cap=cap))
    assert 950 < server.requests[0].output_cap < 1000
    assert metered.calls[0]["data"]["output_cap"] == server.requests[0].output_cap
    assert metered.spent == approx(float(server.bill))


def test_lowering_can_be_switched_off(api, server, meter):
    meter(api, 1000 * api.price_out, lower_output_cap=False)
    with pytest.raises(BudgetExceeded):
        api.call(cap=8000)
    assert not server.requests
    assert api.text(api.call(cap=500))


def test_a_call_is_refused_when_too_little_is_left_to_be_useful(api, server, meter):
    meter(api, 200 * api.price_out)
    with pytest.raises(BudgetExceeded):
        api.call()
    assert not server.requests
    assert api.text(api.call(cap=50))


def test_a_reply_cut_short_by_the_budget_raises_with_the_reply(api, server, meter):
    metered = meter(api, 1000 * api.price_out)
    server.default = Reply(text="A long story", output_tokens=5000)
    with metered.tracer.trace("agent") as root:
        with pytest.raises(BudgetExceeded, match="cut short") as stop:
            api.call()
        assert api.text(stop.value.reply) == "A long story"
        assert (stop.value.code, stop.value.guard) == ("reply_cut_short", "BudgetGuard")
        assert root.run.stopped is stop.value
    assert metered.spent == approx(float(server.bill))
    assert metered.spent <= 1000 * api.price_out


def test_a_reply_cut_short_by_its_own_cap_is_returned(api, server, meter):
    meter(api)
    server.default = Reply(text="A long story", output_tokens=5000)
    assert api.text(api.call(cap=300)) == "A long story"


def test_a_ceiling_lowers_the_cap_and_names_itself(connect, kind, server, meter):
    api = connect(kind)
    metered = meter(api, 5, CostCeilingGuard(max_cost_usd=1000 * kind.price_out))
    server.default = Reply(output_tokens=5000)
    with metered.tracer.trace("agent"), pytest.raises(BudgetExceeded) as stop:
        api.call()
    assert stop.value.guard == "CostCeilingGuard"
    assert float(server.bill) <= 1000 * kind.price_out


def test_a_token_budget_lowers_the_cap_too(connect, kind, server):
    api, budget = connect(kind), BudgetGuard(max_tokens=2000)
    api.patch(Tracer(), budget)
    server.default = Reply(output_tokens=5000)
    with pytest.raises(BudgetExceeded):
        api.call()
    assert 1900 < budget.state.tokens_used <= 2000


def test_an_overrun_is_counted_and_the_reply_kept(api, server, meter):
    metered = meter(api, 1000 * api.price_out)
    server.script(Reply(input_tokens=100_000))
    assert api.text(api.call(cap=300))
    assert metered.spent == approx(float(server.bill))
    assert metered.budget.state.cost_overrun > 90_000 * api.price_in
    with pytest.raises(BudgetExceeded):
        api.call(cap=300)
    assert len(server.requests) == 1


def test_an_agent_that_catches_the_stop_sends_nothing_more(api, server, meter):
    metered = meter(api, 1000 * api.price_out)
    server.default = Reply(output_tokens=400)
    stops = 0
    with metered.tracer.trace("agent"):
        for _ in range(6):
            try:
                api.call(cap=1 if stops else 400)
            except BudgetExceeded:
                stops += 1
    assert (len(server.requests), stops) == (2, 4)


def test_sub_agents_charge_every_ancestor_and_the_patching_tracer_once(api, server, meter):
    metered = meter(api)
    outer, inner = BudgetGuard(max_cost_usd=2), BudgetGuard(max_cost_usd=1)
    with Run([outer, metered.budget]) as parent, Run([inner, outer]) as child:
        api.call()
    with Run([]):
        api.call()
    one = float(server.bill) / 2
    assert [outer.state.cost_used, inner.state.cost_used, parent.cost_used, child.cost_used] == approx(
        [one] * 4
    )
    assert metered.spent == approx(2 * one)


def test_a_call_waits_for_the_holds_of_others(connect, kind, server, meter):
    api = connect(kind)
    metered = meter(api, 1500 * kind.price_out)
    gate = threading.Event()
    server.script(Reply(gate=gate))
    threads = [threading.Thread(target=api.call, kwargs={"cap": 1000}) for _ in range(3)]
    for thread in threads:
        thread.start()
    while not server.requests:
        gate.wait(0.005)
    gate.wait(0.05)
    assert len(server.requests) == 1
    gate.set()
    for thread in threads:
        thread.join()
    assert [request.output_cap for request in server.requests] == [1000] * 3
    assert metered.spent == approx(float(server.bill))


def test_an_unknown_model_is_refused_under_a_cap_until_it_has_a_price(api, server, meter):
    metered = meter(api)
    with pytest.raises(UnknownModelError, match="register_price"):
        api.call(model="house-model")
    assert not server.requests
    register_price("house-model", input_per_mtok=2.5, output_per_mtok=10)
    api.call(model="house-model")
    assert metered.spent == approx(float(server.bill))


def test_an_unknown_model_stops_its_run(connect, kind, server, meter):
    api = connect(kind)
    with meter(api).tracer.trace("agent") as root, pytest.raises(UnknownModelError) as stop:
        api.call(model="house-model")
    assert root.run.stopped is stop.value


def test_an_unknown_model_without_a_cap_has_a_null_cost_and_one_warning(connect, kind):
    api, sink = connect(kind), CapturingSink()
    api.patch(Tracer(sink))
    with pytest.warns(UserWarning, match="house-model") as warned:
        api.call(model="house-model")
        api.call(model="house-model")
    assert sum("house-model" in str(warning.message) for warning in warned) == 1
    assert [event["cost_usd"] for event in sink.events if "model" in event] == [None, None]


def bad_usages(count):
    names = "prompt_tokens completion_tokens input_tokens output_tokens total_input_tokens promptTokenCount"
    return dict.fromkeys(names.split(), count)


@pytest.mark.parametrize("usage", [None, {}, bad_usages(0), bad_usages(-5), bad_usages(1e300)], ids=str)
@pytest.mark.parametrize("stream", [False, True])
def test_missing_or_malformed_usage_is_a_marked_estimate(connect, kind, server, meter, usage, stream):
    api = connect(kind)
    if usage and kind.sdk == "gemini":
        usage = {
            name: count for name, count in usage.items() if name in ("promptTokenCount", "total_input_tokens")
        }
        usage = {name: min(count, 2**60) for name, count in usage.items()}
    metered = meter(api)
    server.script(Reply(text="Still here", usage=usage, output_tokens=1000))
    assert (api.stream(cap=1000) if stream else api.text(api.call(cap=1000))) == "Still here"
    assert float(server.bill) <= metered.spent < 1100 * kind.price_out
    assert metered.calls[0]["estimated"]


def test_without_a_cap_missing_usage_is_estimated_from_the_reply(connect, kind, server):
    api, budget = connect(kind), BudgetGuard(max_calls=10)
    api.patch(Tracer(), budget)
    server.script(Reply(text="word " * 1000, usage=None))
    api.call()
    assert 1000 < budget.state.tokens_used < 2500
    assert budget.state.cost_used > 0


def test_a_failing_sink_costs_neither_the_charge_nor_the_reply(api, server):
    class Broken:
        def emit(self, event):
            raise OSError("disk full")

    budget = BudgetGuard(max_cost_usd=5)
    api.patch(Tracer(Broken(), guards=[budget]))
    assert api.text(api.call())
    assert budget.state.cost_used == approx(float(server.bill))


def test_observing_never_alters_a_request(api, server):
    budget = BudgetGuard(max_cost_usd=100 * api.price_out)
    tracer = Tracer(guards=[budget], mode="observe")
    api.patch(tracer)
    with tracer.trace("agent") as root:
        api.call(cap=8000)
    assert server.requests[0].output_cap == 8000
    assert isinstance(root.run.would_stop, BudgetExceeded)
    assert budget.state.cost_used == approx(float(server.bill))


def test_a_budget_in_a_store_is_charged(api, server, tmp_path):
    budget = BudgetGuard(max_cost_usd=5, store=f"sqlite:///{tmp_path}/budget.db", key="team")
    api.patch(Tracer(guards=[budget]))
    api.call()
    api.stream()
    server.script(Reply(status=400))
    with pytest.raises(Exception, match="scripted"):
        api.call()
    assert (budget.state.cost_used, budget.state.cost_held) == (approx(float(server.bill)), 0)


def test_a_deployments_own_price_holds_whichever_model_the_reply_names(connect, server, meter):
    api = connect(Chat)
    metered = meter(api)
    register_price("house", 1, 1)
    server.default = Reply(input_tokens=10, output_tokens=90, extra={"model": "gpt-4o-2024-08-06"})
    api.client.chat.completions.create(model="house", messages=[], max_tokens=100)
    assert metered.spent == 0.0001


def test_an_embedding_does_not_stand_for_the_tokens_that_a_step_reports(connect, server, meter):
    api = connect(Chat)
    metered = meter(api)

    def agent_fn(task, state):
        api.client.embeddings.create(model="text-embedding-3-small", input=task)
        return StepOutput("answer", "", is_done=True, output_tokens=1000, model="gpt-4o")

    GuardedReActAgent(agent_fn, tracer=metered.tracer).run("refund policy")
    assert metered.spent == pytest.approx(0.01 + float(server.bill))
