"""Resolves settings from arguments, then `STEPGUARD_*` variables, then the configuration file.

The Claude Code hook loads this module for every tool call, so it imports little.
"""

from __future__ import annotations

import math
import os

from stepguard._core import BudgetGuard, RateLimitGuard, ToolPolicy, implicit_run
from stepguard.config import FILE_NAME, PROFILES, assemble, read_config
from stepguard.prices import load_prices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SETTINGS = ("budget_usd", "service", "trace_file", "profile", "prices")
_VARIABLES = [name.upper() for name in (*_SETTINGS, "config")]
TOKEN_VARIABLE = "STEPGUARD_GATEWAY_TOKEN"


def resolve(given: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Returns the settings and their guards, and loads any price file that they name.

    The setting `config` is the path of the configuration file that was read, if any, and
    `has_default_guards` says that neither a profile nor a list of guards was given.
    """
    settings = environment() | {name: value for name, value in given.items() if value is not None}
    listed = None
    if "config" in settings or os.path.lexists(FILE_NAME):
        file = read_config(settings.setdefault("config", FILE_NAME))
        settings = {name: getattr(file, name) for name in _SETTINGS} | settings
        listed = file.guards()

    profile, budget_usd = settings.get("profile"), settings.get("budget_usd")
    if (budget_settings := settings.pop("budget_settings", {})) and budget_usd is None:
        raise ValueError(f"--{next(iter(budget_settings))} is a setting of the budget; give --budget too")
    guards = assemble(
        listed,
        None if profile is None else _profile("profile", profile),
        None if budget_usd is None else _dollars("budget_usd", budget_usd),
        **budget_settings,
    )
    settings["has_default_guards"] = listed is None and profile is None
    if listed and profile is None:
        _warn_of_idle_policy(settings["config"], listed)
    if settings.get("prices") is not None:
        load_prices(settings["prices"])
    return settings, guards


def _warn_of_idle_policy(path: str | os.PathLike[str], listed: list[Any]) -> None:
    """Gives now, and in the file's terms, the warning that the first run would give in Python's."""
    if not any(isinstance(guard, ToolPolicy) for guard in listed):
        return
    import re
    import warnings

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        implicit_run(guard for guard in listed if not isinstance(guard, BudgetGuard | RateLimitGuard))
    for warning in caught:
        problem, is_of_list, _ = str(warning.message).partition("A list replaces")
        if is_of_list:
            advice = '"guards" replaces the default guards; to keep them, add "profile": "default".'
            warnings.warn_explicit(problem + advice, warning.category, os.fspath(path), 0)
            warnings.filterwarnings("ignore", re.escape(str(warning.message)), warning.category)


def environment() -> dict[str, Any]:
    """The settings that `STEPGUARD_*` variables give. A variable that looks misspelt raises `ValueError`."""
    settings: dict[str, Any] = {}
    for variable, text in os.environ.items():
        prefix, _, name = variable.partition("_")
        # STEPGUARD_CORPUS belongs to the benchmarks, whose child processes inherit it. The gateway reads its
        # token itself.
        if prefix.upper() != "STEPGUARD" or name == "CORPUS" or variable == TOKEN_VARIABLE:
            continue
        text = text.strip()
        if prefix != "STEPGUARD" or name not in _VARIABLES:
            _reject_unknown(variable, name.upper())
        elif name == "BUDGET_USD":
            # Even an empty one is an error: it is what a script passes on when its own variable is unset.
            settings["budget_usd"] = _dollars(variable, text)
        elif text:
            settings[name.lower()] = _profile(variable, text) if name == "PROFILE" else text
    return settings


def _reject_unknown(variable: str, name: str) -> None:
    import difflib
    import warnings

    meant = difflib.get_close_matches(name, [*_VARIABLES, "GATEWAY_TOKEN"], 1, 0.75)
    meant += [known for known in _VARIABLES if name and known.startswith(name)]
    if meant:
        raise ValueError(f"{variable!r} is not a setting of stepguard; did you mean STEPGUARD_{meant[0]}?")
    known = ", ".join(f"STEPGUARD_{each}" for each in _VARIABLES)
    warnings.warn(f"{variable!r} has no effect. The settings are {known}.", stacklevel=6)


def _dollars(source: str, given: Any) -> float:
    try:
        dollars = float(given)
    except (TypeError, ValueError, OverflowError):
        dollars = math.nan
    if isinstance(given, bool) or not 0 <= dollars < math.inf:
        raise ValueError(f"{source} must be a number of dollars, such as 5 or 0.25, not {given!r}")
    return dollars


def _profile(source: str, name: object) -> str:
    if (profile := str(name).strip().lower()) in PROFILES:
        return profile
    raise ValueError(f"{source} must be {' or '.join(map(repr, PROFILES))}, not {name!r}")
