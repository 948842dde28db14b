"""Both shapes of custom guard."""

import pickle
import threading

import pytest

from stepguard import BaseGuard, GuardError, LoopDetected, LoopGuard, Run, ToolDenied


class AfterThree:
    def __init__(self):
        self.states = []

    def should_stop(self, state):
        self.states.append(state)
        return len(self.states) >= 3

    def reason(self):
        return f"three steps, ending in {self.states[-1].last_action} -> {self.states[-1].last_observation}"

    def reset(self):
        self.states = []


class NoDeleting(BaseGuard):
    def __init__(self):
        self.seen = []

    def auto_check(self, event_name, event_data=None):
        self.seen.append((event_name, event_data))
        if event_name == "tool.delete":
            raise ToolDenied("no deleting")


def test_each_run_gets_a_reset_copy_of_a_should_stop_guard():
    guard = AfterThree()
    guard.states = ["left", "over"]
    for run in (Run([guard]), Run([guard])):
        run.step("a")
        run.step("b")
        with pytest.raises(GuardError, match=r"ending in c\(x\) -> 7") as stop:
            run.step("c", "x", 7)
        assert (stop.value.guard, run.stopped) == ("AfterThree", stop.value)
        run.resume()
        run.step("d")
    assert guard.states == ["left", "over"]


def test_auto_check_sees_each_step_once_and_can_refuse_before_it():
    guard = NoDeleting()
    run = Run([guard])
    run.check("read", {"path": "a"})
    run.check("read", {"path": "a"})
    run.step("read", {"path": "a"})
    run.step("list", "docs")
    with pytest.raises(ToolDenied) as stop:
        run.check("delete")
    assert guard.seen == [("tool.read", {"path": "a"}), ("tool.list", {"value": "docs"}), ("tool.delete", {})]
    assert (stop.value.guard, run.stopped) == ("NoDeleting", stop.value)


def test_for_run_wins_and_an_uncopyable_guard_is_shared():
    made = []

    class PerRun(NoDeleting):
        def for_run(self):
            made.append(NoDeleting())
            return made[-1]

    locked = AfterThree()
    locked.lock = threading.Lock()
    for _ in range(2):
        Run([PerRun(), locked]).step("a")
    assert [len(guard.seen) for guard in made] == [1, 1]
    assert len(locked.states) == 2


def test_a_broken_guard_is_logged_and_skipped(caplog):
    class Broken:
        def should_stop(self, state):
            raise KeyError("oops")

    run = Run([Broken(), LoopGuard(2)])
    run.step("a")
    with pytest.raises(LoopDetected):
        run.step("a")
    assert [record.levelname for record in caplog.records if "Broken" in record.getMessage()] == ["ERROR"] * 2


def test_custom_and_built_in_guards_keep_list_order():
    run = Run([NoDeleting(), LoopGuard(2)], mode="observe")
    run.step("delete")
    run.step("delete")
    assert (run.stopped, run.would_stop.guard) == (None, "NoDeleting")


def test_a_guard_that_could_never_stop_is_refused():
    class Misspelt(BaseGuard):
        def autocheck(self, name, data): ...

    class Async:
        async def should_stop(self, state): ...

    with pytest.raises(TypeError, match="auto_check"):
        Run([Misspelt()])
    with pytest.raises(TypeError, match="synchronous"):
        Run([Async()])


class Forbidden(GuardError):
    def __init__(self, tool, user):
        super().__init__(f"{user} may not use {tool}", code="forbidden")
        self.user = user


def test_an_error_with_parameters_of_its_own_pickles():
    error = pickle.loads(pickle.dumps(Forbidden("deploy", "ci")))
    assert (type(error), error.code, error.user) == (Forbidden, "forbidden", "ci")
    assert str(error) == "ci may not use deploy"


def test_auto_check_may_return_true():
    class NoShell(BaseGuard):
        def auto_check(self, event_name, event_data=None):
            return event_name == "tool.shell"

    run = Run([NoShell()])
    run.check("search")
    with pytest.raises(GuardError, match="NoShell asked for a stop"):
        run.check("shell")


def test_a_hook_that_cannot_take_its_arguments_is_refused():
    class Deaf(BaseGuard):
        def auto_check(self, event_name):
            pass

    with pytest.raises(TypeError, match=r"Deaf.auto_check must take \(self, event_name, event_data\)"):
        Run([Deaf()])
