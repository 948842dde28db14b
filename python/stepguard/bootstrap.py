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
from stepguard.tracing._outputs import OUTER_SINKS, missing_sinks
from stepguard.transports import _gateways, _outer

__all__ = ["get_budget_guard", "get_tracer", "init", "shutdown"]


class Setup:
    """A tracer and its guards.

    Arguments take precedence over variables, and variables over the config file.
    """

    def __init__(
        self, *, sinks: Iterable[Any] = (), children: bool = True, nudge: bool = True, **given: Any
    ) -> None:
        # Inheriting comes first, so that this process's own prices and patches override its parent's.
        inherit()
        settings, guards = resolve(given)
        guards = _outer.with_outer_guards(guards, settings.pop("has_default_guards"))
        has_budget = get_budget_guard() or any(isinstance(guard, BudgetGuard) for guard in guards)
        if not has_budget and (warning := check_agentguard_budget()):
            warnings.warn(warning, stacklevel=3)
        self._build(
            {**settings, "nudge": bool(nudge), "id": os.urandom(8).hex()}, guards, list(sinks), children
        )

    @classmethod
    def inherited(cls, parent: _children.InheritedSetup) -> Setup:
        """Rebuilds a parent process's setup.

        This process's own variables and config file cannot change it.
        """
        setup = cls.__new__(cls)
        try:
            setup._build(*parent, True)
        except OSError as problem:
            warnings.warn(f"This process cannot add to its parent's trace: {problem}", stacklevel=2)
            setup._build(parent.settings | {"trace_file": None}, parent.guards, parent.sinks, True)
        return setup

    def _build(self, settings: dict[str, Any], guards: list[Any], sinks: list[Any], children: bool) -> None:
        self.budget = next((guard for guard in guards if isinstance(guard, BudgetGuard)), None)
        files = [] if settings.get("trace_file") is None else [JsonlFileSink(settings["trace_file"])]
        self.for_children = _children.inheritable(settings, guards, sinks) if children else None

        self.guards = tuple(guards)
        sinks = [*files, *sinks] or list(OUTER_SINKS)
        self._full_tracer = Tracer(sinks or None, settings.get("service") or "app", guards=guards)
        _gateways.SETUP_IDS[self._full_tracer] = settings.get("id", "")
        self.tracer = _gateways.for_program(self._full_tracer)
        self._nudge = settings.get("nudge", True)

    def patch(self) -> None:
        """Patches the HTTP clients that are imported, and each of the others when it is."""
        try:
            providers.patch_http(self._full_tracer, nudge=self._nudge)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        providers.unpatch_http(self._full_tracer)
        self.close_trace()

    def close_trace(self) -> None:
        self._full_tracer.close()


_lock = threading.RLock()
_from_init: Setup | None = None
# The setups of parent processes and of `stepguard run`, oldest first. The program's own `init` adds to them,
# and its `shutdown` does not remove them.
_permanent: list[Setup] = []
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
    """Guards every model call that this process makes, and returns the tracer that records them.

    A setting that you leave out is read from its environment variable, such as `STEPGUARD_BUDGET_USD`, and
    then from the configuration file.

    Args:
        budget_usd: The most that the process may spend, in US dollars.
        service: The name of your application in the trace records.
        trace_file: The file to append the trace to. By default no trace is written.
        profile: The guards to use: "default" or "coding-agent".
        config: The configuration file. By default `stepguard.json` in the working directory, if it exists.
        auto_patch: Whether to patch the HTTP clients, as `patch_http` does. If false, no call is metered.
        nudge: Whether to tell the model, in its next request, that it is looping or is near a limit.
        children: Whether Python subprocesses are patched too, and spend from the same budget.

    Raises:
        ValueError: A setting or a variable is wrong, or the only budget is one that was set for agentguard47.
        RuntimeError: `init` was called before, with no `shutdown` since.
    """
    global _from_init
    with _lock:
        if _from_init is not None:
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
        _from_init = setup
        try:
            _update_children()
        except BaseException:
            shutdown()
            raise
        _termination.install()
    return setup.tracer


def apply_permanently(setup: Setup) -> None:
    """Applies `setup` for the rest of the process. `shutdown` does not undo it."""
    with _lock:
        setup.patch()
        _permanent.append(setup)
        _outer.TRACERS.append(tracer := setup._full_tracer)
        # A gateway's sinks are left to `_gateways`, which knows what the gateway has told them already.
        if not _gateways.is_of_gateway(tracer):
            OUTER_SINKS.extend(missing_sinks(tracer.sinks, OUTER_SINKS))
        _update_children()


def inherit() -> None:
    """Applies the setups that parent processes have passed on. Only the first successful call does so."""
    global _has_inherited
    if not _children.RECEIVED:
        return
    with _lock:
        if _has_inherited:
            return
        _has_inherited = True
        try:
            for parent in _children.receive():
                apply_permanently(Setup.inherited(parent))
        except BaseException:
            # Trying again must fail again, and not go on unguarded.
            _has_inherited = False
            raise


def _active_setups() -> list[Setup]:
    """The setups that apply to this process, newest first."""
    inherit()
    return [setup for setup in (_from_init, *reversed(_permanent)) if setup]


def announce_gateway(url: str) -> dict[str, str]:
    """Returns the environment variable that tells child processes what our gateway enforces and records."""
    return _gateways.announce(url, [setup._full_tracer for setup in _active_setups()])


def _update_children() -> None:
    _children.pass_to_children(
        [setup.for_children for setup in reversed(_active_setups()) if setup.for_children]
    )


def get_tracer() -> Tracer | None:
    """Returns the tracer that `init`, `stepguard run` or a parent process set up, or None if none did."""
    return next((setup.tracer for setup in _active_setups()), None)


def get_budget_guard() -> BudgetGuard | None:
    """Returns the budget that `init` or `stepguard run` set up, or None if there is none.

    This is the guard for `budget_usd` if that was given, and otherwise the configuration file's first budget.
    """
    return next((setup.budget for setup in _active_setups() if setup.budget), None)


def shutdown() -> None:
    """Undoes `init`: removes its patches, restores the environment and closes its trace.

    Prices that were loaded stay registered.
    """
    global _from_init
    with _lock:
        setup, _from_init = _from_init, None
        if setup:
            _termination.remove()
            _update_children()
            setup.close()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
