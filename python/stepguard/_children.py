"""Passes the guards of `init` and `stepguard run` on to Python subprocesses, through the environment.

One variable holds the pickled settings. `PYTHONPATH` points at a `sitecustomize` module, which makes the
child load them when it first imports an HTTP client. Whoever can set that variable can also set `PYTHONPATH`,
so the pickle gives nobody a new way to run code.
"""

from __future__ import annotations

import binascii
import os
import pickle
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stepguard import prices
from stepguard.config import read_config
from stepguard.transports._hooks import Hook, Hooks

VARIABLE = "_STEPGUARD_PARENTS"
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_child_site")
# Windows allows no longer variable. Elsewhere, a much longer one would keep every program from starting.
_MOST_CHARACTERS = 32_000

# Read at import, because `pass_to_children` overwrites the variable.
RECEIVED = os.environ.get(VARIABLE, "")
# Whether PYTHONPATH was set before we added our folder to it.
_had_path = False


class InheritedSetup(NamedTuple):
    """What a child process needs to rebuild one of its parent's `Setup` objects."""

    settings: dict[str, Any]
    guards: list[Any]
    sinks: list[Any]


class _GuardInConfig(NamedTuple):
    """Stands for a guard that the child reads from the config file. `place` counts from the list's end."""

    place: int


def inheritable(settings: dict[str, Any], guards: Sequence[Any], sinks: Sequence[Any]) -> InheritedSetup:
    """Resolves paths now, since a child may have another working directory and standard output."""
    settings = settings | {
        name: os.path.realpath(settings[name]) for name in ("trace_file", "config") if settings.get(name)
    }
    if not os.path.exists(settings.get("trace_file") or ""):
        settings["trace_file"] = None
    # Every program that the agent runs can read the environment, so no store's password goes there.
    listed = [
        _GuardInConfig(at - len(guards)) if _has_secret(guard) else guard for at, guard in enumerate(guards)
    ]
    return InheritedSetup(settings, listed, list(sinks))


def _has_secret(guard: object) -> bool:
    url = getattr(guard, "store", None) or ""
    return not url.startswith("sqlite:") and ("@" in url or "?" in url)


def _keep_site_on_path(start: Callable[..., None]) -> Callable[..., None]:
    """Wraps `Popen.__init__`, since a program may give its child a `PYTHONPATH` that lacks our folder."""

    def keeping(*arguments: Any, **named: Any) -> None:
        env = named.get("env") or {}
        path = os.fsdecode(env.get("PYTHONPATH", ""))
        if VARIABLE in env and VARIABLE in os.environ and _SITE not in path.split(os.pathsep):
            named["env"] = {**env, "PYTHONPATH": os.pathsep.join([_SITE, path]) if path else _SITE}
        start(*arguments, **named)

    return keeping


def hooks(subprocess: Any) -> list[Hook]:
    return [Hook(subprocess.Popen, "__init__", _keep_site_on_path)]


_subprocess = Hooks({"subprocess": __name__}, lambda module, problem: None)


def pass_to_children(setups: Sequence[InheritedSetup]) -> None:
    """Sets the environment for the processes that start from now on. An empty list restores it."""
    global _had_path
    path = os.environ.get("PYTHONPATH")
    entries = [] if path is None else path.split(os.pathsep)
    if setups:
        os.environ[VARIABLE] = _packed(setups)
        if _SITE not in entries:
            _had_path = path is not None
            # An empty entry would stand for the working directory.
            os.environ["PYTHONPATH"] = os.pathsep.join([_SITE, *entries]) if path else _SITE
    elif os.environ.pop(VARIABLE, None) and _SITE in entries:
        entries.remove(_SITE)
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
        if not entries and not _had_path:
            del os.environ["PYTHONPATH"]
    _subprocess.install() if setups else _subprocess.remove()
    prices.registered.on_change = (lambda: pass_to_children(setups)) if setups else None


def _packed(setups: Sequence[InheritedSetup]) -> str:
    for price_calls in (prices.registered.calls(), prices.registered.calls(files_only=True)):
        packed = zlib.compress(pickle.dumps((list(setups), price_calls), protocol=4))
        if len(text := binascii.b2a_base64(packed, newline=False).decode()) <= _MOST_CHARACTERS:
            return text
    raise ValueError("there are too many guards to pass to child processes; use children=False")


def receive() -> list[InheritedSetup]:
    """Loads the settings of this process's ancestors, outermost first, and registers their prices."""
    try:
        setups, price_calls = pickle.loads(zlib.decompress(binascii.a2b_base64(RECEIVED)))
        setups = [each._replace(guards=[_read(guard, each) for guard in each.guards]) for each in setups]
    except Exception as problem:
        raise RuntimeError(
            f"stepguard cannot put this process under the guards of its parent ({problem}). Give both the "
            "same version of stepguard, or leave it unguarded with children=False or --no-children."
        ) from problem
    for problem_text in prices.registered.repeat(price_calls):
        warnings.warn(f"This process lacks prices that its parent has: {problem_text}", stacklevel=2)
    return list(setups)


def _read(guard: Any, setup: InheritedSetup) -> Any:
    if not isinstance(guard, _GuardInConfig):
        return guard
    found = (read_config(setup.settings["config"]).guards() or [])[guard.place]
    if not _has_secret(found):
        raise ValueError(f"{setup.settings['config']} has changed")
    return found
