"""Reads and validates `stepguard.json`, which lists guards and settings.

The Claude Code hook loads this module for every tool call, so it imports little.
"""

from __future__ import annotations

import json
import os

from stepguard import guards as built_in
from stepguard._core import declared_settings
from stepguard._json import read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

__all__ = ["load_guards"]

FILE_NAME = "stepguard.json"
VERSION = 1
MAX_BYTES = 1 << 20
# The guards that each profile adds to the default ones.
PROFILES: dict[str, list[dict[str, Any]]] = {
    "default": [],
    "coding-agent": [
        {"type": "LoopGuard", "max_repeats": 5, "window": 15},
        {"type": "RetryGuard", "max_retries": 10},
        {"type": "StreamGuard"},
    ],
}

# The kinds of value, worded as error messages show them. src/guards/settings.rs uses the same words.
_WHOLE = "a whole number"
_NUMBER = "a number"
_TEXT = "text"
_FLAG = "true or false"
_LEVEL = "a preset's name or a number"
_NAMES = "a list of names"
_GUARDS = "a list of guards"
_TYPES: dict[str, tuple[type, ...]] = {
    _WHOLE: (int,),
    _NUMBER: (int, float),
    _TEXT: (str,),
    _FLAG: (bool,),
    _LEVEL: (str, int, float),
    _NAMES: (list, str),
    _GUARDS: (list,),
}

_SETTINGS = {
    "version": _WHOLE,
    "guards": _GUARDS,
    "budget_usd": _NUMBER,
    "service": _TEXT,
    "trace_file": _TEXT,
    "profile": _TEXT,
    "prices": _TEXT,
}
_PATHS = ("trace_file", "prices")
_STORE = {"store": _TEXT, "key": _TEXT, "fail_open": _FLAG}
# The guards that judge a run's steps declare their settings in the native module.
_DECLARED = declared_settings()
ARGUMENTS = {
    **{guard: {name: kind for name, kind, _ in settings} for guard, settings in _DECLARED.items()},
    "StreamGuard": {"max_repeats": _WHOLE, "min_chars": _WHOLE},
    "CostCeilingGuard": {
        "max_cost_usd": _NUMBER,
        "input_cost_per_1k": _NUMBER,
        "output_cost_per_1k": _NUMBER,
        "model": _TEXT,
        "max_tokens": _WHOLE,
        "wrap_up_at_pct": _NUMBER,
    },
    "BudgetGuard": {
        "max_tokens": _WHOLE,
        "max_calls": _WHOLE,
        "max_cost_usd": _NUMBER,
        "warn_at_pct": _NUMBER,
        "wrap_up_at_pct": _NUMBER,
        "max_wait_seconds": _NUMBER,
        "period": _TEXT,
        "hold_seconds": _NUMBER,
        **_STORE,
    },
    "RateLimitGuard": {
        "max_calls_per_minute": _WHOLE,
        "max_tokens_per_minute": _WHOLE,
        "wait": _FLAG,
        **_STORE,
    },
    "ToolPolicy": {"tool": _TEXT, "poll": _FLAG, "exempt": _FLAG, "ignore": _NAMES, "guards": _GUARDS},
}
_REQUIRED = {
    **{guard: [name for name, _, required in settings if required] for guard, settings in _DECLARED.items()},
    "ToolPolicy": ["tool"],
}


def load_guards(path: str | os.PathLike[str] = FILE_NAME) -> list[Any]:
    """Builds the guards of a config file: its budget, the guards of its profile, and those that it lists.

    Raises:
        OSError: The file cannot be read.
        ValueError: It has an unknown key or an impossible value, which the message names.
    """
    return read_config(path).all_guards()


def assemble(
    listed: list[Any] | None, profile: str | None, budget_usd: float | None, **budget_settings: Any
) -> list[Any]:
    """Combines a budget, a profile and the listed guards. A listed guard replaces the profile's of its class.

    If there is neither a profile nor a list, the default profile is used.
    """
    guards = [] if budget_usd is None else [built_in.BudgetGuard(max_cost_usd=budget_usd, **budget_settings)]
    if profile is not None or listed is None:
        extras = Config("", {"guards": PROFILES[profile or "default"]}).guards() or []
        replaced = {type(guard) for guard in listed or ()}
        guards += [guard for guard in built_in.default_guards() + extras if type(guard) not in replaced]
    return guards + (listed or [])


def read_config(path: str | os.PathLike[str]) -> Config:
    """Reads and checks a config file. It touches no store."""
    path = os.fspath(path)
    return Config(path, read_json(path, MAX_BYTES))


class Config:
    """A checked config. A setting that is absent is None, and paths are resolved against the file."""

    def __init__(self, path: str, document: object) -> None:
        self.path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        if not isinstance(document, dict):
            raise self._error("", 'a config is a JSON object, such as {"version": 1, "guards": [...]}')
        self.document: dict[str, Any] = document
        version = document.get("version")
        if type(version) is int and version > VERSION:
            raise self._error("version", f"{version} is newer than {VERSION}; upgrade stepguard to read it")
        settings = self._checked(document, _SETTINGS, "")
        if settings.get("version", VERSION) != VERSION:
            raise self._error("version", f"must be {VERSION}, not {version}")
        self.budget_usd: float | None = settings.get("budget_usd")
        if self.budget_usd is not None and not 0 <= self.budget_usd < float("inf"):
            raise self._error("budget_usd", f"must be a finite amount of 0 or more, not {self.budget_usd}")
        self.profile: str | None = settings.get("profile")
        if self.profile is not None and self.profile not in PROFILES:
            raise self._error("profile", _unknown("profile", self.profile, PROFILES))
        self.service: str | None = settings.get("service")
        self.trace_file, self.prices = (
            self._resolve_path(settings[key]) if key in settings else None for key in _PATHS
        )
        self.guards(stores=False)

    def guards(self, *, stores: bool = True) -> list[Any] | None:
        """Builds the listed guards, or returns None if there is no list.

        If `stores` is false, limits that name a store are kept in memory instead.
        """
        entries = self.document.get("guards")
        return None if entries is None else self._guards(entries, "guards", stores)

    def all_guards(self, *, stores: bool = True) -> list[Any]:
        """Builds the listed guards, together with the budget and the profile's guards."""
        return assemble(self.guards(stores=stores), self.profile, self.budget_usd)

    def budget_stores(self) -> set[str]:
        """The URLs of the stores that its budgets name."""
        budgets = [entry for entry in self.document.get("guards") or () if entry["type"] == "BudgetGuard"]
        return {self._store(entry["store"]) for entry in budgets if entry.get("store")}

    def moved_to(self, path: str) -> Config:
        """The same settings for a file elsewhere, whose paths still lead to the same places."""
        document = dict(self.document)
        if os.path.dirname(os.path.abspath(path)) != self._folder:
            document.update({key: getattr(self, key) for key in _PATHS if key in document})
            if entries := document.get("guards"):
                document["guards"] = [
                    {**entry, "store": self._store(entry["store"])} if entry.get("store") else entry
                    for entry in entries
                ]
        return Config(path, document)

    def _guards(self, entries: list[Any], where: str, stores: bool) -> list[Any]:
        guards, tools = [], set()
        for index, entry in enumerate(entries):
            guards.append(self._guard(entry, f"{where}[{index}]", stores))
            if "tool" in entry:
                if entry["tool"] in tools:
                    problem = f"{_shown(entry['tool'])} has a ToolPolicy already; merge the two"
                    raise self._error(f"{where}[{index}]", problem)
                tools.add(entry["tool"])
        return guards

    def _guard(self, entry: object, where: str, stores: bool) -> Any:
        if not isinstance(entry, dict) or not isinstance(name := entry.get("type"), str):
            raise self._error(where, 'a guard is an object with a "type", such as {"type": "LoopGuard"}')
        if name not in ARGUMENTS:
            raise self._error(f"{where}.type", _unknown("guard", name, ARGUMENTS))
        if name == "ToolPolicy" and "." in where:
            raise self._error(where, "a ToolPolicy cannot hold another; move it to the outer list")
        arguments = self._checked(entry, {"type": _TEXT, **ARGUMENTS[name]}, where)
        del arguments["type"]
        for key in _REQUIRED.get(name, ()):
            if key not in arguments:
                raise self._error(where, f'{name} needs "{key}"')
        if "guards" in arguments:
            arguments["guards"] = self._guards(arguments["guards"], f"{where}.guards", stores)
        if "store" in arguments and stores:
            arguments["store"] = self._store(arguments["store"])
        elif "store" in arguments:
            arguments = {key: value for key, value in arguments.items() if key not in _STORE}
        try:
            return getattr(built_in, name)(**arguments)
        except (ValueError, TypeError, OverflowError) as problem:
            raise self._error(f"{where} ({name})", str(problem)) from None

    def _checked(self, given: dict[str, Any], known: Mapping[str, str], where: str) -> dict[str, Any]:
        """Checks the type of each value, and returns those that are not null."""
        values = {}
        for key, value in given.items():
            if key not in known:
                raise self._error(where, _unknown("key", key, known))
            if known[key] == _WHOLE and type(value) is float and value.is_integer():
                value = int(value)
            if value is None:
                continue
            if not _fits(value, known[key]):
                # A store's URL may hold a password.
                shown = type(value).__name__ if key == "store" else _shown(value)
                raise self._error(f"{where}.{key}".lstrip("."), f"must be {known[key]}, not {shown}")
            if key in (*_PATHS, "store") and any(character in value.strip() for character in "\b\f\n\r\t"):
                problem = "has a control character; in JSON, write a path with / or with each \\ doubled"
                raise self._error(f"{where}.{key}".lstrip("."), problem)
            if type(value) is int and abs(value) >= 1 << 63:
                raise self._error(f"{where}.{key}".lstrip("."), f"{_shown(value)} is too large")
            values[key] = value
        return values

    def _store(self, url: str) -> str:
        """Resolves a SQLite path against the config's folder, so that every process opens the same file."""
        scheme, separator, path = url.strip().partition(":///")
        return (
            f"sqlite:///{self._resolve_path(path)}"
            if separator and path and scheme.lower() == "sqlite"
            else url
        )

    def _resolve_path(self, path: str) -> str:
        return os.path.join(self._folder, os.path.expanduser(path))

    def _error(self, where: str, problem: str) -> ValueError:
        return ValueError(": ".join(filter(None, (self.path, where, problem))))


def _fits(value: Any, kind: str) -> bool:
    if type(value) not in _TYPES[kind] or value == "":
        return False
    return kind != _NAMES or all(type(name) is str for name in value)


def _unknown(what: str, name: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    spellings = {valid.lower(): valid for valid in known}
    (nearest,) = get_close_matches(name[:100].lower(), spellings, n=1, cutoff=0)
    return f'unknown {what} {_shown(name)}; the nearest is "{spellings[nearest]}" (valid: {", ".join(known)})'


def _shown(value: object) -> str:
    """A value for an error message: shortened, and with control characters escaped."""
    if isinstance(value, list | dict):
        return "this list" if isinstance(value, list) else "an object"
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
