"""Keeps the active patches, and the meter of each: that of `patch_http`, and one for each SDK."""

from __future__ import annotations

import atexit
import importlib
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from stepguard import _threads
from stepguard._core import BudgetGuard, GuardSet, Meter, ModelCall, Run, implicit_run
from stepguard.transports import _gateways, _outer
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


class PatchSettings(NamedTuple):
    """The arguments of one call of `patch_http`, `patch_openai` or the like."""

    tracer: Tracer
    budget: BudgetGuard | None
    lower_output_cap: bool
    nudge: bool


class Patch:
    """The patch of one SDK, or of all HTTP clients. It is active while at least one tracer uses it."""

    def __init__(self, name: str, package: str = "", modules: Mapping[str, str] | None = None) -> None:
        """`modules` is like `CLIENTS`, and begins with the one that `package` is imported as."""
        self.name, self.package, self.modules = name, package, modules or {}
        self._hooks = Hooks(self.modules, self._fall_back_to_all_clients) if modules else None
        #: Set if we cannot hook this version of the SDK. All requests are then metered under this patch.
        self._meters_all_clients = False
        #: None while no request of this kind is metered.
        self.meter: Meter | None = None
        self.settings: list[PatchSettings] = []
        self.stored_budgets: dict[str, BudgetGuard] = {}
        _patches.append(self)

    def add_tracer(self, added: PatchSettings) -> None:
        tracer, budget = added.tracer, added.budget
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
            earlier = next((other.budget for other in self.settings if other.tracer is tracer), None)
            self.settings = [*self._others(tracer), added._replace(budget=budget or earlier)]
            _update()

    def remove_tracer(self, tracer: Tracer | None) -> None:
        with _lock:
            self.settings = [] if tracer is None else self._others(tracer)
            _update()

    def _fall_back_to_all_clients(self, module: str, problem: Exception) -> None:
        with _lock:
            self._meters_all_clients = True
            _update()
        warn(
            f"stepguard does not know this version of {self.package} ({problem}). Its calls are metered, but "
            f"it may retry a refusal or wrap it in an error of its own, and patch_{self.name} meters other "
            "clients too. Upgrade stepguard, or install a version that its documentation lists"
        )

    def _others(self, tracer: Tracer) -> list[PatchSettings]:
        return [each for each in self.settings if each.tracer is not tracer]


HTTP = Patch("http")


def _update() -> None:
    """Rebuilds each patch's meter from its settings, and installs or removes hooks to match."""
    earlier = latest = next((patch.meter for patch in _patches if patch.meter), None)
    wide = [patch for patch in _patches if patch is HTTP or patch._meters_all_clients]
    for patch in _patches:
        settings = [each for other in dict.fromkeys([*wide, patch]) for each in other.settings]
        patch.meter = _meter_by_destination(settings, latest) if settings else None
        enforcing = (each for each in settings if each.tracer.mode == "enforce")
        patch.stored_budgets = _gateways.stored_budgets(
            guard for each in enforcing for guard in (each.budget, *each.tracer.guards)
        )
        latest = patch.meter or latest
    for patch in _patches:
        if patch._hooks is not None and patch.meter:
            patch._hooks.install()
        elif patch._hooks is not None:
            patch._hooks.remove()
            patch._meters_all_clients = False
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
    """Charges background jobs whose results were never read. A forked child leaves that to its parent."""
    if process == os.getpid() and (meter := next((patch.meter for patch in _patches if patch.meter), None)):
        meter.close()


class _BlockingMeter:
    """Replaces a meter in a process that is about to end, and blocks every caller for ever."""

    def __init__(self, meter: Meter) -> None:
        self.close = meter.close

    def __getattr__(self, name: str) -> object:
        return threading.Event().wait()


def block_new_calls() -> None:
    """Makes every later model call wait for the process's end, so that none is sent and left unrecorded."""
    for patch in _patches:
        patch.meter = patch.meter and cast("Meter", _BlockingMeter(patch.meter))


class _RoutingMeter:
    """Replaces a meter under `stepguard run`. A request to a gateway skips the limits that it enforces."""

    def __init__(self, settings: list[PatchSettings], earlier: Meter | None) -> None:
        self.direct = _meter(settings, earlier.direct if isinstance(earlier, _RoutingMeter) else earlier)
        self.seconds_left, self.close = self.direct.seconds_left, self.direct.close
        self._via_gateways = []
        for gateway in _gateways.PARENT_GATEWAYS:
            tracers = gateway.reduce_tracers([each.tracer for each in settings])
            rest = [
                each._replace(tracer=tracer, budget=each.budget and gateway.left_to_enforce(each.budget))
                for each, tracer in zip(settings, tracers, strict=True)
            ]
            self._via_gateways.append((gateway, _meter(rest, self.direct)))

    def request(self, method: str, url: str, *more: Any, **named: Any) -> ModelCall | None:
        for gateway, meter in self._via_gateways:
            if gateway.serves(url):
                _gateways.IS_DIRECT.set(False)
                gateway.before_request()
                return meter.request(method, url, *more, **named)
        _gateways.IS_DIRECT.set(True)
        return self.direct.request(method, url, *more, **named)


def _meter_by_destination(settings: list[PatchSettings], earlier: Meter | None) -> Meter:
    return (
        cast("Meter", _RoutingMeter(settings, earlier))
        if _gateways.PARENT_GATEWAYS
        else _meter(settings, earlier)
    )


def _meter(settings: list[PatchSettings], earlier: Meter | None) -> Meter:
    tracer = _outer.completed([each.tracer for each in settings])
    return Meter(
        tracer._recorder,
        tracer._guard_set,
        _shared_limits(settings),
        lower_output_cap=all(each.lower_output_cap for each in settings),
        nudge=all(each.nudge for each in settings),
        earlier=earlier,
    )


def _shared_limits(settings: list[PatchSettings]) -> Run | None:
    """A run that has the budgets and rate limits of all these settings."""
    if len(settings) == 1 and settings[0].budget is None:
        return settings[0].tracer._shared_limits
    enforcing = [each for each in settings if each.tracer.mode == "enforce"]
    guards: list[object] = []
    for tracer, budget, *_ in enforcing or settings:
        guards += GuardSet([*tracer.guards, *([budget] if budget else [])]).shared().guards
    return implicit_run(guards, mode="enforce" if enforcing else "observe") if guards else None


def adds_nudges() -> bool:
    """Whether the guards' advice is put in requests."""
    return all(each.nudge for patch in _patches for each in patch.settings)


def is_patched(provider: str) -> bool:
    """Whether the requests to a provider, as a framework names it, will pass a meter."""
    if HTTP.meter and any(name in provider for name in _PROVIDERS_OVER_HTTP):
        return True
    return any(patch.meter and patch.name in provider.replace("google", "gemini") for patch in _patches)
