"""The built-in guards' settings, direct use, errors, wrap-ups and tool policies."""

import copy
import pickle

import pytest

import stepguard
from stepguard import (
    BudgetExceeded,
    BudgetGuard,
    CostCeilingGuard,
    FuzzyLoopGuard,
    GuardError,
    LoopDetected,
    LoopDetectionGuard,
    LoopGuard,
    MaxStepsGuard,
    ProgressGuard,
    RateLimitExceeded,
    RateLimitGuard,
    RetryGuard,
    RetryLimitExceeded,
    Run,
    StepLimitExceeded,
    StuckGuard,
    TimeoutExceeded,
    TimeoutGuard,
    ToolPolicy,
    default_guards,
)
from stepguard._core import ManualClock

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("guard", "settings", "named"),
    [
        (BudgetGuard, {}, "max_cost_usd"),
        (BudgetGuard, {"max_cost_usd": NAN}, "max_cost_usd"),
        (BudgetGuard, {"max_tokens": -1}, "max_tokens"),
        (BudgetGuard, {"max_calls": 1.5}, "max_calls"),
        (BudgetGuard, {"max_calls": 1, "warn_at_pct": 80}, "0.8 for 80%"),
        (BudgetGuard, {"max_calls": 1, "on_warning": print}, "warn_at_pct"),
        (BudgetGuard, {"max_calls": 1, "key": "fleet"}, "store"),
        (BudgetGuard, {"max_calls": 1, "hold_seconds": 60}, "a store or a period"),
        (BudgetGuard, {"max_calls": 1, "max_wait_seconds": -1}, "max_wait_seconds"),
        (CostCeilingGuard, {"max_cost_usd": 0}, "max_cost_usd"),
        (CostCeilingGuard, {"input_cost_per_1k": -1}, "input_cost_per_1k"),
        (MaxStepsGuard, {"max_steps": 0}, "max_steps"),
        (TimeoutGuard, {"max_seconds": INF}, "max_seconds"),
        (RateLimitGuard, {"max_calls_per_minute": 0}, "max_calls_per_minute"),
        (RetryGuard, {"max_retries": -1}, "max_retries"),
        (LoopGuard, {"max_repeats": 1}, "max_repeats"),
        (LoopGuard, {"max_repeats": 7}, "window"),
        (LoopGuard, {"window": 10**12}, "at most 10000"),
        (FuzzyLoopGuard, {"window": 3}, "window"),
        (FuzzyLoopGuard, {"similarity": NAN}, "similarity"),
        (LoopDetectionGuard, {"min_repeats": 6}, "window"),
        (ProgressGuard, {"stall_threshold": 0}, "stall_threshold"),
        (StuckGuard, {"sensitivity": "extreme"}, "'medium'"),
        (ToolPolicy, {"tool": "a"}, "poll"),
        (ToolPolicy, {"tool": "a", "guards": [TimeoutGuard(1)]}, "TimeoutGuard"),
    ],
)
def test_impossible_settings_name_themselves(guard, settings, named):
    with pytest.raises(ValueError, match=named):
        guard(**settings)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Run([default_guards(), TimeoutGuard(5)]), "[*default_guards(), ...]"),
        (lambda: Run([default_guards]), "write *default_guards()"),
        (lambda: Run(BudgetGuard(max_calls=1)), "[*default_guards(), BudgetGuard(...)]"),
        (lambda: Run("StuckGuard"), "such as default_guards(), not str"),
        (lambda: ToolPolicy(len, poll=True), "tool must be the tool's name, such as 'len'"),
        (lambda: ToolPolicy("a", ignore=1), "ignore must be a list of argument names"),
        (lambda: BudgetGuard(max_cost_usd="5"), "max_cost_usd must be a number, not str"),
        (lambda: BudgetGuard(max_calls=1, warn_at_pct="80%"), "warn_at_pct must be a number"),
        (lambda: BudgetGuard(max_calls=1, max_wait_seconds=None), "max_wait_seconds must be a number"),
        (lambda: BudgetGuard(max_calls=1).consume(cost_usd="1"), "cost_usd must be a number"),
        (lambda: CostCeilingGuard("5"), "max_cost_usd must be a number"),
        (lambda: CostCeilingGuard(max_tokens="5"), "max_tokens must be a whole number"),
    ],
)
def test_an_argument_of_the_wrong_type_is_explained(make, advice):
    with pytest.raises(TypeError) as caught:
        make()
    assert advice in str(caught.value)


def test_settings_are_readable_and_fixed():
    guard = LoopGuard(4, window=9)
    assert (guard.max_repeats, guard.window) == (4, 9)
    assert repr(guard) == "LoopGuard(max_repeats=4, window=9)"
    with pytest.raises(AttributeError):
        guard.max_repeats = 5


def test_templates_pickle():
    guards = [ToolPolicy("a", ignore="id", guards=[LoopGuard(5)]), StuckGuard(1.3), TimeoutGuard(2)]
    assert repr(pickle.loads(pickle.dumps(guards))) == repr(guards)


@pytest.mark.parametrize("guard", [BudgetGuard(max_calls=1), RateLimitGuard(1)], ids=repr)
def test_copying_a_shared_guard_does_not_double_it(guard):
    assert copy.copy(guard) is guard
    assert copy.deepcopy({"guards": [guard]})["guards"][0] is guard


STOPS = {
    "repeated_call": (LoopGuard(), lambda n: {"tool": "a"}),
    "repeated_cycle": (LoopGuard(), lambda n: {"tool": "ab"[n % 2]}),
    "similar_calls": (FuzzyLoopGuard(), lambda n: {"tool": "a"}),
    "alternating_calls": (FuzzyLoopGuard(), lambda n: {"tool": "ab"[n % 2]}),
    "repeated_step": (LoopDetectionGuard(), lambda n: {"tool": "a", "result": "r"}),
    "stale_results": (ProgressGuard(), lambda n: {"tool": "a", "result": "r"}),
    "score_stalled": (ProgressGuard(), lambda n: {"tool": "a", "progress_score": 0.5}),
    "max_retries": (RetryGuard(), lambda n: {"tool": "a", "error": True}),
    "max_steps": (MaxStepsGuard(3), lambda n: {"tool": "a"}),
    "max_tokens": (BudgetGuard(max_tokens=5), lambda n: {"tool": "a", "tokens": 2}),
    "max_cost_usd": (CostCeilingGuard(), lambda n: {"tool": "a", "cost_usd": 0.3}),
}


@pytest.mark.parametrize("code", STOPS)
def test_a_stop_explains_itself_and_survives_pickling(code):
    guard, step = STOPS[code]
    run = Run([guard])
    with pytest.raises(GuardError) as stop:
        for n in range(20):
            run.step(**step(n))
    error = pickle.loads(pickle.dumps(stop.value))
    assert (type(error), str(error), vars(error)) == (stop.type, str(stop.value), vars(stop.value))
    assert (error.code, error.guard) == (code, type(guard).__name__)
    assert error.observed >= error.limit
    assert f"Set by {error.guard}(" in str(error)
    if not code.startswith("max_") or code == "max_retries":
        assert error.evidence[-1][0] == run.steps_taken


def test_error_family():
    assert stepguard.AgentGuardError is GuardError
    assert issubclass(RateLimitExceeded, BudgetExceeded)


def test_different_files_are_not_similar_unless_only_names_count():
    files = [
        "src/app/models.py",
        "src/app/views.py",
        "src/app/urls.py",
        "src/app/forms.py",
        "src/app/admin.py",
    ]
    careful, blunt = FuzzyLoopGuard(), FuzzyLoopGuard(similarity=0)
    for path in files:
        careful.check("read_file", {"path": path})
    with pytest.raises(LoopDetected):
        for path in files:
            blunt.check("read_file", {"path": path})


def test_a_reworded_search_with_the_same_dead_end_is_a_loop():
    run = Run([LoopDetectionGuard()])
    run.step("search", "population of Freedonia", "No results found.")
    with pytest.raises(LoopDetected):
        run.step("search", "Freedonia population", "No results found.")


def test_direct_state_is_the_guards_own_and_does_not_latch():
    guard = LoopGuard(2)
    guard.check("a")
    assert Run([guard]).step("a") is None
    with pytest.raises(LoopDetected):
        guard.check("a")
    guard.check("b")
    guard.reset()
    guard.check("b")


def test_timeout_directly():
    clock = ManualClock()
    guard = TimeoutGuard(5, clock=clock)
    with pytest.raises(RuntimeError, match="start"):
        guard.check()
    with pytest.raises(TimeoutExceeded), guard:
        clock.advance(4)
        guard.check()
        clock.advance(1)
    with pytest.raises(KeyError), guard:
        clock.advance(9)
        raise KeyError


def test_a_rate_limit_says_when_to_retry_or_waits():
    clock = ManualClock()
    strict, patient = RateLimitGuard(1, clock=clock), RateLimitGuard(1, wait=True, clock=clock)
    strict.check()
    patient.check()
    clock.advance(20)
    with pytest.raises(RateLimitExceeded) as refusal:
        strict.check()
    assert pickle.loads(pickle.dumps(refusal.value)).retry_after == 40
    patient.check()
    assert clock.seconds == 60


@pytest.mark.parametrize(
    "make",
    [
        lambda clock: MaxStepsGuard(10, wrap_up_at_pct=0.7),
        lambda clock: TimeoutGuard(10, wrap_up_at_pct=0.7, clock=clock),
        lambda clock: BudgetGuard(max_cost_usd=1, wrap_up_at_pct=0.7),
        lambda clock: CostCeilingGuard(1.1, wrap_up_at_pct=0.6),
    ],
)
def test_a_limit_asks_once_for_a_wrap_up(make):
    clock = ManualClock()
    run, nudges = Run([make(clock)]), {}
    for step in range(1, 10):
        clock.advance(1)
        if nudge := run.step("work", step, cost_usd=0.1):
            nudges[step] = nudge
    assert list(nudges) == [7]
    assert nudges[7].kind == "wrap_up"
    assert "final answer" in str(nudges[7])


def repeat(run, times, tool="status", **step):
    for n in range(times):
        run.check(tool, {"job": 7, "request_id": n})
        run.step(tool, {"job": 7, "request_id": n}, "pending", **step)


def test_a_poll_is_bounded_by_limits_and_its_failures_only():
    guards = [
        StuckGuard(),
        ProgressGuard(),
        RetryGuard(),
        MaxStepsGuard(100),
        ToolPolicy("status", poll=True),
    ]
    with pytest.raises(StepLimitExceeded):
        repeat(Run(guards), 100)
    with pytest.raises(RetryLimitExceeded):
        repeat(Run([RetryGuard(), ToolPolicy("status", poll=True)]), 4, error=True)


def test_an_exempt_tool_does_not_hide_a_loop_around_it():
    run = Run([LoopGuard(3, 3), RetryGuard(), ToolPolicy("status", exempt=True)])
    with pytest.raises(LoopDetected, match="'search'"):
        for _ in range(3):
            repeat(run, 10, error=True)
            run.step("search", "x")


def test_ignored_fields():
    repeat(Run([LoopGuard()]), 10)
    with pytest.raises(LoopDetected):
        repeat(Run([LoopGuard(), ToolPolicy("status", ignore=["request_id"])]), 3)


def test_a_tools_own_limits():
    policy = ToolPolicy("status", ignore="request_id", guards=[LoopGuard(8, 8)])
    run = Run([LoopGuard(), policy, ToolPolicy("email", guards=[MaxStepsGuard(2)])])
    with pytest.raises(LoopDetected, match="ToolPolicy"):
        repeat(run, 8)
    assert run.steps_taken == 7
    with pytest.raises(ValueError, match="two ToolPolicy"):
        Run([policy, ToolPolicy("status", poll=True)])


def test_a_tools_step_cap_allows_that_many_calls_and_spares_other_tools():
    run = Run([ToolPolicy("email", guards=[MaxStepsGuard(2)])])
    repeat(run, 2, "email")
    repeat(run, 5, "search")
    with pytest.raises(StepLimitExceeded):
        run.check("email")


def test_a_ceiling_on_tokens_counts_for_each_run_and_limits_no_dollars():
    guards = [CostCeilingGuard(max_tokens=100)]
    for _ in range(2):
        run = Run(guards)
        run.step("read", 1, tokens=100, cost_usd=5)
        with pytest.raises(BudgetExceeded, match=r"CostCeilingGuard\(max_tokens=100\)"):
            run.step("read", 2, tokens=1)
    assert (guards[0].max_cost_usd, CostCeilingGuard().max_cost_usd) == (None, 1)
    with pytest.raises(ValueError, match="max_tokens"):
        CostCeilingGuard(max_tokens=0)
