"""Custom guards, which have `should_stop` or `auto_check`, and the adapter through which a run calls them."""

from __future__ import annotations

import copy
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from stepguard._core import Nudge, Run, default_guards, value_text
from stepguard.errors import GuardError

_log = logging.getLogger("stepguard")
_PARAMETERS = {"should_stop": ("state",), "auto_check": ("event_name", "event_data")}


@dataclass
class AgentState:
    """The state of a run so far. It is passed to `agent_fn`, and to a custom guard's `should_stop`.

    Outside `GuardedReActAgent`, `last_action` is the tool with its arguments, `last_observation` is the
    result as text, tokens are known only as `total_tokens`, and `step_history` is empty.
    """

    steps_taken: int = 0
    last_action: str = ""
    last_observation: str = ""
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    total_tokens: int = 0
    total_cost_usd: float = 0.0
    progress_score: float | None = None
    nudge: Nudge | None = None
    step_history: list[Any] = field(default_factory=list, repr=False)


#: The state of each `GuardedReActAgent` run. It has more detail than `Run` itself keeps.
agent_states: WeakKeyDictionary[Run, AgentState] = WeakKeyDictionary()


class BaseGuard:
    """The base class for a custom guard. Raise a `GuardError` from `auto_check` to stop the run.

    All runs share one instance, unless you define a `for_run()` method that returns a new one for each run.
    """

    def auto_check(self, event_name: str, event_data: dict[str, Any] | None = None) -> None:
        """Is called once for each step, with `"tool.<name>"` and the tool's arguments.

        The call comes before the tool runs, unless the step is only reported afterwards.
        """

    def reset(self) -> None:
        """Forgets what the guard has seen."""


def starter(guard: Any) -> Callable[[], Adapter]:
    """Validates a custom guard, and returns a function that makes its adapter for each new run."""
    if isinstance(guard, type):
        raise TypeError(f"the guard list holds the class {guard.__name__}; write {guard.__name__}(...)")
    if guard is default_guards:
        raise TypeError("the guard list holds the function default_guards; write *default_guards()")
    hooks = {name: hook for name in _PARAMETERS if (hook := _hook(guard, name))}
    if not hooks and not hasattr(guard, "for_run"):
        raise TypeError(
            f"{type(guard).__name__} is not a guard: it needs should_stop(state) or auto_check(name, data)"
        )
    for name, hook in hooks.items():
        if inspect.iscoroutinefunction(hook):
            raise TypeError(f"{type(guard).__name__} would never be awaited; make its methods synchronous")
        if not _accepts(hook, _PARAMETERS[name]):
            raise TypeError(f"{type(guard).__name__}.{name} must take (self, {', '.join(_PARAMETERS[name])})")
    return lambda: Adapter(guard)


def _accepts(hook: Callable[..., object], arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(hook).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Native code need not tell its signature.
        pass
    return True


def _hook(guard: object, name: str) -> Any:
    method = getattr(guard, name, None)
    inherited = getattr(method, "__func__", None) is BaseGuard.auto_check
    return method if callable(method) and not inherited else None


def _own_copy(guard: Any) -> Any:
    if hasattr(guard, "for_run"):
        return guard.for_run()
    if isinstance(guard, BaseGuard) or not hasattr(guard, "should_stop"):
        return guard
    try:
        own = copy.deepcopy(guard)
    except Exception:  # It holds a lock or a connection, and so was made to be shared.
        return guard
    if own is not guard and hasattr(own, "reset"):
        own.reset()
    return own


class Adapter:
    """One run's adapter for a custom guard. Each check returns the guard's error, or None."""

    def __init__(self, guard: Any) -> None:
        self._name = type(guard).__name__
        self._template = self._guard = guard
        try:
            self._guard = _own_copy(guard)
        except Exception:
            _log.exception("%s could not be copied for a run, which now shares the original", self._name)
        self._auto_check = _hook(self._guard, "auto_check")
        self._should_stop = _hook(self._guard, "should_stop")

    def check_call(self, tool: str, args: object) -> GuardError | None:
        return self._call_safely(self._run_auto_check, tool, args) if self._auto_check else None

    def check_state(
        self, run: Run, tool: str, args: object, result: object, progress: float | None
    ) -> GuardError | None:
        if not self._should_stop:
            return None
        state = agent_states.get(run) or AgentState(
            steps_taken=run.steps_taken,
            last_action=tool if args is None else f"{tool}({value_text(args)})",
            last_observation="" if result is None else value_text(result),
            total_tokens=run.tokens_used,
            total_cost_usd=run.cost_used,
            progress_score=progress,
        )
        return self._call_safely(self._run_should_stop, state)

    def forget(self) -> None:
        """Resets the guard, unless other runs share it."""
        if self._guard is not self._template and hasattr(self._guard, "reset"):
            self._call_safely(self._guard.reset)

    def _run_auto_check(self, tool: str, args: object) -> None:
        data = args if isinstance(args, Mapping) else {} if args is None else {"value": args}
        if self._auto_check(f"tool.{tool}", data) is True:
            raise self._stop()

    def _run_should_stop(self, state: AgentState) -> None:
        if self._should_stop(state):
            raise self._stop()

    def _stop(self) -> GuardError:
        try:
            reason = str(self._guard.reason())
        except Exception:  # The run must stop even if `reason()` is missing or fails.
            reason = f"{self._name} asked for a stop."
        return GuardError(reason, code="custom")

    def _call_safely(self, method: Callable[..., object], *args: object) -> GuardError | None:
        try:
            method(*args)
        except GuardError as error:
            error.guard = getattr(error, "guard", None) or self._name
            return error
        except Exception:
            _log.exception("The guard %s failed, and was skipped for this step", self._name)
        return None
