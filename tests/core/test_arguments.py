"""The methods on the per-step path match their own arguments, and do so as a Python function would."""

import inspect
import itertools

import pytest

import stepguard
from stepguard import LoopDetected, LoopGuard, MaxStepsGuard, Run, StuckGuard
from stepguard._core import declared_settings

METHODS = {
    "Run.check": lambda: Run().check,
    "Run.step": lambda: Run().step,
    "LoopGuard.check": lambda: LoopGuard().check,
    "StuckGuard.check": lambda: StuckGuard().check,
}
VALUES = {
    "tool": "search",
    "args": {"q": 1},
    "result": "found",
    "error": False,
    "tokens": 3,
    "cost_usd": 0.5,
    "progress_score": 1,
    "call_id": "call_1",
    "turn": 2,
    "unknown": None,
}


def is_refused(function, args, kwargs):
    try:
        function(*args, **kwargs)
    except TypeError:
        return True
    return False


@pytest.mark.parametrize("make", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("spell", [str, lambda name: "".join(list(name))], ids=["interned", "made"])
def test_a_call_is_refused_only_if_it_does_not_fit_the_signature(make, spell):
    signature = inspect.signature(make())
    for given, count in itertools.product(range(5), range(3)):
        for names in itertools.permutations(VALUES, count):
            args, kwargs = list(VALUES.values())[:given], {spell(name): VALUES[name] for name in names}
            assert is_refused(make(), args, kwargs) == is_refused(signature.bind, args, kwargs), (
                args,
                kwargs,
            )


def test_keywords_reach_their_parameters_in_any_order():
    for names in itertools.permutations(["tool", "tokens", "cost_usd", "args"]):
        run = Run([LoopGuard(2), MaxStepsGuard(9)])
        run.step(**{name: VALUES[name] for name in names})
        assert (run.tokens_used, run.cost_used) == (3, 0.5)
        with pytest.raises(LoopDetected):
            run.check("search", {"q": 1})


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "Run.step() is missing the argument 'tool'"),
        ((7,), {}, "tool must be a string, not int"),
        (("a", 1, 2, 3), {}, "Run.step() takes at most 3 positional arguments, but 4 were given"),
        (("a",), {"tool": "b"}, "Run.step() got multiple values for argument 'tool'"),
        (("a",), {"cost": 1}, "Run.step() got an unexpected keyword argument 'cost'"),
        (("a",), {"cost_usd": "1"}, "cost_usd must be a number, not str"),
        (("a",), {"progress_score": "1"}, "progress_score must be a number, not str"),
    ],
)
def test_a_refusal_names_the_argument(args, kwargs, message):
    run = Run()
    with pytest.raises(TypeError) as refusal:
        run.step(*args, **kwargs)
    assert (str(refusal.value), run.steps_taken) == (message, 0)


def test_a_method_refuses_an_object_of_another_class():
    with pytest.raises(TypeError, match="Run"):
        Run.step(LoopGuard(), "search")
    with pytest.raises(TypeError, match="LoopGuard"):
        LoopGuard.check(StuckGuard(), "search")


@pytest.mark.parametrize("name", declared_settings())
def test_a_check_has_the_same_verdict_with_and_without_a_call_id(name):
    """Without one, it gathers the arguments' text only for the guards that declare that they read it."""
    required = {"MaxStepsGuard": [6], "TimeoutGuard": [60]}.get(name, [])

    def first_refusal(**call_id):
        run = Run([getattr(stepguard, name)(*required)], mode="observe")
        for number, word in enumerate(["please", "now", "again", "today", "soon", "quickly", "here"]):
            args = {"query": f"what is the refund policy of this shop {word}"}
            run.check("search", args, **call_id)
            if run.would_stop:
                return number
            run.step("search", args, "Nothing was found.", error=True, **call_id)
        return None

    assert first_refusal() == first_refusal(call_id="call_1")
