"""A finished task as a line of a journal, and back."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepguard._core import value_hash, value_text
from stepguard._json import unique_keys
from stepguard.errors import BudgetExceeded, LoopDetected, NoProgress, RetryLimitExceeded, StepLimitExceeded

if TYPE_CHECKING:
    from stepguard.agent import AgentResult

#: The guard errors that count as a task's final result. A subclass is restored as the class listed here.
STOPS = (LoopDetected, NoProgress, StepLimitExceeded, RetryLimitExceeded, BudgetExceeded)

_NUMBER, _NONE = (int, float), type(None)
_Fields = dict[str, tuple[type, ...]]
_RESULT: _Fields = {
    "stopped_by": (str,),
    "reason": (str,),
    "steps_taken": (int,),
    "total_cost_usd": _NUMBER,
    "elapsed_seconds": _NUMBER,
}
_STOP: _Fields = {
    "guard": (str, _NONE),
    "code": (str, _NONE),
    "limit": (*_NUMBER, _NONE),
    "observed": (*_NUMBER, _NONE),
}
_RECORD: _Fields = {"index": (int,), "task": (str,), **_RESULT, "stop": (dict, _NONE)}


def fingerprint(task: object) -> str:
    return f"{value_hash(task):016x}"


def encode(index: int, task_fingerprint: str, result: AgentResult) -> tuple[bytes, bool]:
    """Returns the journal line, and whether the final answer survives the conversion to JSON unchanged."""
    stop: dict[str, Any] | None = None
    if error := result.error:
        stop = {"type": next(kind.__name__ for kind in STOPS if isinstance(error, kind))}
        # A custom guard may have put anything in these.
        stop |= {name: value for name in _STOP if type(value := getattr(error, name, None)) in _STOP[name]}
    answer = _as_json(result.final_answer)
    kept = {name: getattr(result, name) for name in _RESULT}
    record = {"index": index, "task": task_fingerprint, **kept, "stop": stop, "final_answer": answer}
    return json.dumps(record).encode() + b"\n", value_hash(answer) == value_hash(result.final_answer)


def _as_json(answer: object) -> object:
    try:
        return json.loads(json.dumps(answer, default=_plainer))
    except Exception:  # A cycle, a key that JSON cannot have, or a failure in the answer's own code.
        return value_text(answer)


def _plainer(value: Any) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return list(value)
    # pydantic's and numpy's conversions.
    convert = getattr(value, "model_dump", None) or getattr(value, "tolist", None)
    return convert() if convert else str(value)


def decode(line: bytes) -> dict[str, Any]:
    """Parses a journal line. A `ValueError` says what is wrong with it."""
    try:
        record = json.loads(line, object_pairs_hook=unique_keys)
    except (json.JSONDecodeError, UnicodeError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not isinstance(record, dict) or not {"final_answer", "stop"} <= record.keys():
        raise ValueError("it is not a task's record")
    if name := _flaw(record, _RECORD):
        raise ValueError(f"its {name!r} is missing or wrong")
    if record["index"] < 0:
        raise ValueError("its 'index' is negative")
    stop, types = record["stop"], [kind.__name__ for kind in STOPS]
    if stop is not None and (stop.get("type") not in types or _flaw(stop, _STOP)):
        raise ValueError("its 'stop' is wrong")
    return record


def _flaw(record: dict[str, Any], fields: _Fields) -> str | None:
    return next((name for name, kinds in fields.items() if type(record.get(name)) not in kinds), None)


def result_of(record: dict[str, Any], result_class: Callable[..., AgentResult]) -> AgentResult:
    error = None
    if stop := record["stop"]:
        kind = next(kind for kind in STOPS if kind.__name__ == stop["type"])
        error = kind(record["reason"], **{name: stop.get(name) for name in _STOP})
    return result_class(**{name: record[name] for name in (*_RESULT, "final_answer")}, error=error)
