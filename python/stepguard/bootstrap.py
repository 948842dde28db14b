"""One call that sets up a tracer, a budget and the patch for a whole program."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any

from stepguard import _children, _termination, providers
from stepguard._agentguard import check_agentguard_budget
from stepguard._settings import resolve
from stepguard.guards import BudgetGuard
from stepguard.sinks.jsonl import JsonlFileSink
from stepguard.tracing import Tracer
from stepguard.transports import _gateways

__all__ = ["get_budget_guard", "get_tracer", "init", "shutdown"]


class Setup:
    """A tracer with its guards, made from arguments, else variables, else the configuration file."""

    def __init__(
        self, *, sinks: Iterable[Any] = (), children: bool = True, nudge: bool = True, **given: Any
    ) -> None:
        # First, so that this process's own prices and patches come on top.
        inherit()
        settings, guards = resolve(given)
        has_budget = get_budget_guard() or any(isinstance(guard, BudgetGuard) for guard in guards)
        if not has_budget and (warning := check_agentguard_budget()):
            warnings.warn(warning, stacklevel=3)
        self._build(
            {**settings, "nudge": bool(nudge), "id": os.urandom(8).hex()}, guards, list(sinks), children
        )

    @classmethod
    def inherited(cls, bequest: _children.Bequest) -> Setup:
        """A parent process's set-up. No variable or file of this process has a say in it."""
        setup = cls.__new__(cls)
        try:
            setup._build(*bequest, True)
        except OSError as problem:
            warnings.warn(f"This process cannot add to its parent's trace: {problem}", stacklevel=2)
            setup._build(bequest.settings | {"trace_file": None}, bequest.guards, bequest.sinks, True)
        return setup

    def _build(self, settings: dict[str, Any], guards: list[Any], sinks: list[Any], children: bool) -> None:
        self.budget = next((guard for guard in guards if isinstance(guard, BudgetGuard)), None)
        files = [] if settings.get("trace_file") is None else [JsonlFileSink(settings["trace_file"])]
        self.bequest = _children.bequest(settings, guards, sinks) if children else None

        self.guards = tuple(guards)
        self._whole = Tracer([*files, *sinks] or None, settings.get("service") or "app", guards=guards)
        _gateways.SETUP_IDS[self._whole] = settings.get("id", "")
        self.tracer = _gateways.for_program(self._whole)
        self._nudge = settings.get("nudge", True)

    def patch(self) -> None:
        """Patches the HTTP clients that are imported, and each of the others when it is."""
        try:
            providers.patch_http(self._whole, nudge=self._nudge)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        providers.unpatch_http(self._whole)
        self.close_trace()

    def close_trace(self) -> None:
        self._whole.close()


_lock = threading.RLock()
_own: Setup | None = None
# What parent processes and `stepguard run` set up, the latest last. The program's `init` adds to them, and
# its `shutdown` leaves them in force.
_imposed: list[Setup] = []
_has_inherited = False


def init(
    *,
    budget_usd: float | None = None,
    service: str | None = None,
    trace_file: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    config: str | os.PathLike[str] | None = None,
    auto_patch: bool = True,
    nudge: bool = True,
    children: bool = True,
) -> Tracer:
    """Guards this process's model calls, and returns the tracer.

    A setting that is not given comes from its variable, such as `STEPGUARD_BUDGET_USD`, and failing that from
    the configuration file.

    Args:
        budget_usd: The most that the process may spend.
        service: The name in its trace records.
        trace_file: Where to append its trace. By default none is written.
        profile: The guards to use: "default" or "coding-agent".
        config: The configuration file. By default `stepguard.json` in the working directory, if it exists.
        auto_patch: Whether to call `patch_http`.
        nudge: Whether nudges and wrap-ups are added to the model's requests.
        children: Whether Python subprocesses are patched too, and spend from the same budget.

    Raises:
        ValueError: A setting or a variable is wrong, or the only budget is one that was set for agentguard47.
        RuntimeError: `init` was called before, with no `shutdown` since.
    """
    global _own
    with _lock:
        if _own is not None:
            raise RuntimeError("stepguard.init() was called before; call stepguard.shutdown() to set up anew")
        setup = Setup(
            budget_usd=budget_usd,
            service=service,
            trace_file=trace_file,
            profile=profile,
            config=config,
            nudge=nudge,
            children=children and auto_patch,
        )
        if auto_patch:
            setup.patch()
        _own = setup
        try:
            _hand_down()
        except BaseException:
            shutdown()
            raise
        _termination.install()
    return setup.tracer


def impose(setup: Setup) -> None:
    """Puts `setup` in force for the rest of the process."""
    with _lock:
        setup.patch()
        _imposed.append(setup)
        _hand_down()


def inherit() -> None:
    """Puts in force, once, what parent processes have handed down."""
    global _has_inherited
    if not _children.RECEIVED:
        return
    with _lock:
        if _has_inherited:
            return
        _has_inherited = True
        try:
            for bequest in _children.receive():
                impose(Setup.inherited(bequest))
        except BaseException:
            # Trying again must fail again, and not go on unguarded.
            _has_inherited = False
            raise


def _in_force() -> list[Setup]:
    """The latest comes first."""
    inherit()
    return [setup for setup in (_own, *reversed(_imposed)) if setup]


def announce_gateway(url: str) -> dict[str, str]:
    """The variable that tells the processes below what a gateway in this one enforces and records."""
    return _gateways.announce(url, [setup._whole for setup in _in_force()])


def _hand_down() -> None:
    _children.hand_down([setup.bequest for setup in reversed(_in_force()) if setup.bequest])


def get_tracer() -> Tracer | None:
    """The tracer of `init`, of `stepguard run` or of a parent process. None without any."""
    return next((setup.tracer for setup in _in_force()), None)


def get_budget_guard() -> BudgetGuard | None:
    """The guard for `budget_usd`, else the first budget in the configuration file, else None."""
    return next((setup.budget for setup in _in_force() if setup.budget), None)


def shutdown() -> None:
    """Undoes `init`: removes its patches, restores the environment and closes its trace. Prices stay."""
    global _own
    with _lock:
        setup, _own = _own, None
        if setup:
            _termination.remove()
            _hand_down()
            setup.close()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
