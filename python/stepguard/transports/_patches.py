"""Says which meter a request answers to: that of `patch_http`, or that of the SDK which is sending it."""

from __future__ import annotations

import atexit
import importlib
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from stepguard import _threads
from stepguard._core import BudgetGuard, GuardSet, Meter, ModelCall, Run, implicit_run
from stepguard.transports import _gateways
from stepguard.transports._hooks import CLIENTS, Hooks, is_installed, warn

if TYPE_CHECKING:
    from stepguard.tracing import Tracer

# Frameworks' names for providers whose clients we hook. Others may use gRPC, or run a model in this process.
_PROVIDERS_OVER_HTTP = "azure", "bedrock", "deepseek", "groq", "litellm", "mistral", "ollama", "openrouter"

_lock = threading.RLock()
_patches: list[Patch] = []
_clients = Hooks(
    CLIENTS,
    lambda module, problem: warn(
        f"stepguard cannot meter this version of {module} ({problem}), so calls through it are outside the "
        "budget. Upgrade stepguard, or install a version that its documentation lists"
    ),
)


class Holder(NamedTuple):
    tracer: Tracer
    budget: BudgetGuard | None
    lower_output_cap: bool
    nudge: bool


class Patch:
    """The patch of one SDK, or of all HTTP clients. Any number of tracers hold it, until the last lets go."""

    def __init__(self, name: str, package: str = "", modules: Mapping[str, str] | None = None) -> None:
        """`modules` is like `CLIENTS`, and begins with the one that `package` is imported as."""
        self.name, self.package, self.modules = name, package, modules or {}
        self._hooks = Hooks(self.modules, self._widen) if modules else None
        #: Whether this version's requests cannot be told from others, so that all answer to this patch.
        self._is_wide = False
        #: None while no request of this kind is metered.
        self.meter: Meter | None = None
        self._holders: list[Holder] = []
        self.stored_budgets: dict[str, BudgetGuard] = {}
        _patches.append(self)

    def hold(self, holder: Holder) -> None:
        tracer, budget = holder.tracer, holder.budget
        if not hasattr(tracer, "_recorder"):
            raise TypeError(f"patch_{self.name} takes a Tracer, not {type(tracer).__name__}")
        if not isinstance(budget, BudgetGuard | None):
            raise TypeError(
                f"budget_guard must be a BudgetGuard, not {type(budget).__name__}; "
                "give other guards to the Tracer"
            )
        if module := next(iter(self.modules), None):
            if not is_installed(module):
                advice = f"needs the {self.package} package: pip install {self.package}"
                raise ImportError(f"patch_{self.name} {advice}", name=module)
            importlib.import_module(module)
        with _lock:
            earlier = next((other.budget for other in self._holders if other.tracer is tracer), None)
            self._holders = [*self._others(tracer), holder._replace(budget=budget or earlier)]
            _update()

    def let_go(self, tracer: Tracer | None) -> None:
        with _lock:
            self._holders = [] if tracer is None else self._others(tracer)
            _update()

    def _widen(self, module: str, problem: Exception) -> None:
        with _lock:
            self._is_wide = True
            _update()
        warn(
            f"stepguard does not know this version of {self.package} ({problem}). Its calls are metered, but "
            f"it may retry a refusal or wrap it in an error of its own, and patch_{self.name} meters other "
            "clients too. Upgrade stepguard, or install a version that its documentation lists"
        )

    def _others(self, tracer: Tracer) -> list[Holder]:
        return [holder for holder in self._holders if holder.tracer is not tracer]


HTTP = Patch("http")


def _update() -> None:
    """Gives each patch a meter for its holders, and leaves just the hooks that those need."""
    earlier = latest = next((patch.meter for patch in _patches if patch.meter), None)
    wide = [patch for patch in _patches if patch is HTTP or patch._is_wide]
    for patch in _patches:
        holders = [holder for other in dict.fromkeys([*wide, patch]) for holder in other._holders]
        patch.meter = _meter_by_destination(holders, latest) if holders else None
        enforcing = (holder for holder in holders if holder.tracer.mode == "enforce")
        patch.stored_budgets = _gateways.stored_budgets(
            guard for holder in enforcing for guard in (holder.budget, *holder.tracer.guards)
        )
        latest = patch.meter or latest
    for patch in _patches:
        if patch._hooks is not None and patch.meter:
            patch._hooks.install()
        elif patch._hooks is not None:
            patch._hooks.remove()
            patch._is_wide = False
    if any(patch.meter for patch in _patches):
        _clients.install()
        _threads.install()
        return
    _clients.remove()
    _threads.remove()
    if earlier is not None:
        earlier.close()


@atexit.register
def charge_unread_jobs(process: int = os.getpid()) -> None:
    """At the program's end, so that the trace has them. A fork leaves that to its parent."""
    if process == os.getpid() and (meter := next((patch.meter for patch in _patches if patch.meter), None)):
        meter.close()


class _HeldBack:
    """In place of a meter, in a process that is about to end."""

    def __init__(self, meter: Meter) -> None:
        self.close = meter.close

    def __getattr__(self, name: str) -> object:
        return threading.Event().wait()


def hold_back_calls() -> None:
    """Makes every later model call wait for the process's end, so that none is sent and left unrecorded."""
    for patch in _patches:
        patch.meter = patch.meter and cast("Meter", _HeldBack(patch.meter))


class _ByDestination:
    """In place of a meter, below a gateway. A request to the gateway answers only to what that lacks."""

    def __init__(self, holders: list[Holder], earlier: Meter | None) -> None:
        self.direct = _meter(holders, earlier.direct if isinstance(earlier, _ByDestination) else earlier)
        self.seconds_left, self.close = self.direct.seconds_left, self.direct.close
        self._behind = []
        for gateway in _gateways.ABOVE:
            tracers = gateway.remainders([holder.tracer for holder in holders])
            rest = [
                holder._replace(tracer=tracer, budget=holder.budget and gateway.remainder(holder.budget))
                for holder, tracer in zip(holders, tracers, strict=True)
            ]
            self._behind.append((gateway, _meter(rest, self.direct)))

    def request(self, method: str, url: str, *more: Any, **named: Any) -> ModelCall | None:
        for gateway, meter in self._behind:
            if gateway.serves(url):
                _gateways.IS_DIRECT.set(False)
                gateway.before_request()
                return meter.request(method, url, *more, **named)
        _gateways.IS_DIRECT.set(True)
        return self.direct.request(method, url, *more, **named)


def _meter_by_destination(holders: list[Holder], earlier: Meter | None) -> Meter:
    return cast("Meter", _ByDestination(holders, earlier)) if _gateways.ABOVE else _meter(holders, earlier)


def _meter(holders: list[Holder], earlier: Meter | None) -> Meter:
    tracer = holders[-1].tracer
    return Meter(
        tracer._recorder,
        tracer._guard_set,
        _shared_limits(holders),
        lower_output_cap=all(holder.lower_output_cap for holder in holders),
        nudge=all(holder.nudge for holder in holders),
        earlier=earlier,
    )


def _shared_limits(holders: list[Holder]) -> Run | None:
    """One run with the budgets and rate limits of every holder."""
    if len(holders) == 1 and holders[0].budget is None:
        return holders[0].tracer._shared_limits
    enforcing = [holder for holder in holders if holder.tracer.mode == "enforce"]
    guards: list[object] = []
    for tracer, budget, *_ in enforcing or holders:
        guards += GuardSet([*tracer.guards, *([budget] if budget else [])]).shared().guards
    return implicit_run(guards, mode="enforce" if enforcing else "observe") if guards else None


def is_patched(provider: str) -> bool:
    """Whether the requests to a provider, as a framework names it, will pass a meter."""
    if HTTP.meter and any(name in provider for name in _PROVIDERS_OVER_HTTP):
        return True
    return any(patch.meter and patch.name in provider.replace("google", "gemini") for patch in _patches)
