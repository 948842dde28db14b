"""An agent's latest steps, from which a new process brings fresh guards to where they were."""

from __future__ import annotations

import json

from stepguard._core import ManualClock, Run, value_hash
from stepguard.errors import GuardError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Twice what StuckGuard looks back on.
STEPS_KEPT = 128
_LONGEST_VALUE = 4096
_LONGEST_MEMBER = 512
_DEEPEST = 32
# Guards overlook tokens with digits in them, as they do times and ids.
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Journal:
    """`state` is plain JSON: the steps that are kept, and for each tool a count of the earlier ones."""

    def __init__(self, state: dict[str, Any], guards: list[Any]) -> None:
        self.state = state
        self._guards = guards
        self._room = max(STEPS_KEPT, _widest_window(guards))

    def replay(self, seconds: float) -> Run:
        """A run that has taken these steps, `seconds` after it began."""
        clock = ManualClock()
        run = Run(self._guards, clock=clock)
        with run:  # A run's clock restarts when it is first opened.
            pass
        # Of the earlier steps only the number matters, to step limits.
        for tool, count in self.state["earlier"].items():
            for number in range(count):
                _retake(run, tool, number, None, False)
        run.resume()
        for at, *step in self.state["steps"]:
            clock.advance(max(0.0, at - clock.seconds))
            _retake(run, *step)
        clock.advance(max(0.0, seconds - clock.seconds))
        return run

    def add(self, seconds: float, tool: str, args: object, result: object, failed: bool) -> None:
        steps, earlier = self.state["steps"], self.state["earlier"]
        steps.append([seconds, tool, args, result, failed])
        for _, dropped, *_ in steps[: -self._room]:
            earlier[dropped] = earlier.get(dropped, 0) + 1
        del steps[: -self._room]


def condensed(value: object) -> object:
    """A value of bounded size. Equal values stay equal, different ones differ, and their ends are kept."""
    if isinstance(value, str):
        return _shortened(value, _LONGEST_VALUE)
    value = _with_short_members(value, 0)
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return value if len(text) <= _LONGEST_VALUE else _shortened(text, _LONGEST_VALUE)


def _with_short_members(value: object, depth: int) -> object:
    if isinstance(value, str):
        return _shortened(value, _LONGEST_MEMBER)
    if depth == _DEEPEST:
        return _token(value)
    if isinstance(value, dict):
        return {name: _with_short_members(member, depth + 1) for name, member in value.items()}
    if isinstance(value, list):
        return [_with_short_members(member, depth + 1) for member in value]
    return value


def _shortened(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    # Cuts at line breaks stay in place when a time at either end changes its width.
    end = longest // 4
    start = max(text.rfind("\n", end // 2, end), 0) or end
    stop = max(text.find("\n", -end, -end // 2), 0) or len(text) - end
    return f"{text[:start]} {_token(text[start:stop])} {text[stop:]}"


def _token(value: object) -> str:
    return f"{value_hash(value):016x}".translate(_LETTERS)


def _retake(run: Run, tool: str, args: object, result: object, failed: bool) -> None:
    try:
        run.step(tool, args, result, error=failed)
    except GuardError:
        # The step was let through at the time, under other settings. A limit that is spent trips again.
        run.resume()


def _widest_window(guards: Any) -> int:
    own = (getattr(guard, "window", 0) or _widest_window(getattr(guard, "guards", ())) for guard in guards)
    return max(own, default=0)
