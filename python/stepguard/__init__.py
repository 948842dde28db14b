"""Stops LLM agents that run away.

The public API is the `__all__` of this package, of `batch`, `governance`, `guards`, `stores` and `testing`,
and of each adapter in `integrations`. Any other module may change.
"""

from stepguard import _core
from stepguard._core import __version__ as __version__

_EXPORTS_BY_MODULE = {
    "errors": "AgentGuardError BudgetExceeded BudgetWarning EscalationRequired GuardError LoopDetected "
    "NoProgress RateLimitExceeded RetryLimitExceeded StepLimitExceeded StoreError TimeoutExceeded "
    "ToolDenied UnknownModelError",
    "guards": " ".join(["AgentState BaseGuard default_guards", *_core.GUARD_NAMES]),
    "run": "Hold Nudge Run carry_run current_run",
    "config": "load_guards",
    "prices": "estimate_cost load_prices register_price",
    "tracing": "AsyncTraceContext AsyncTracer TraceContext Tracer async_trace_agent async_trace_tool "
    "trace_agent trace_tool",
    "sinks.base": "TraceSink",
    "sinks.stdout": "StdoutSink",
    "sinks.jsonl": "JsonlFileSink",
    "sinks.http": "HttpSink",
    "sinks.otel": "OtelTraceSink",
    "agent": "AgentResult GuardedReActAgent StepOutput",
    "escalation": "BudgetAwareEscalation EscalationSignal",
    "providers": "patch_anthropic patch_anthropic_async patch_gemini patch_gemini_async patch_http "
    "patch_openai patch_openai_async unpatch_anthropic unpatch_anthropic_async unpatch_gemini "
    "unpatch_gemini_async unpatch_http unpatch_openai unpatch_openai_async",
    "bootstrap": "get_budget_guard get_tracer init shutdown",
    "analysis": "AssertionResult EvalResult EvalSuite export_csv export_json export_jsonl summarize_trace",
}
_MODULE_OF = {name: module for module, names in _EXPORTS_BY_MODULE.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)

# The Python functions and classes that the native module calls, by module. It looks for any other name in
# `errors`. They are handed over lazily, so that the native module imports nothing of ours.
_PROVIDED = {
    "_genai_prices": "installed_price",
    "_waiting": "admitted admitted_async is_in_greenlet offload",
    "guards._custom": "starter",
    "stores": "open_ledger open_window",
    "tracing._span": "CostTracker aevent enter_off_loop exit_off_loop",
    "tracing._tracer": "recorder_for",
}


class _Provided(dict[str, object]):
    def __missing__(self, name: str) -> object:
        module = next((module for module, names in _PROVIDED.items() if name in names.split()), "errors")
        return self.setdefault(name, getattr(__import__(f"stepguard.{module}", fromlist=[name]), name))


_core.provide(_Provided())

# Names load on first use, so that importing the package costs only the native module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard.agent import *  # noqa: F403
    from stepguard.analysis import *  # noqa: F403
    from stepguard.bootstrap import *  # noqa: F403
    from stepguard.config import *  # noqa: F403
    from stepguard.errors import *  # noqa: F403
    from stepguard.escalation import *  # noqa: F403
    from stepguard.guards import *  # noqa: F403
    from stepguard.prices import *  # noqa: F403
    from stepguard.providers import *  # noqa: F403
    from stepguard.run import *  # noqa: F403
    from stepguard.sinks.base import *  # noqa: F403
    from stepguard.sinks.http import *  # noqa: F403
    from stepguard.sinks.jsonl import *  # noqa: F403
    from stepguard.sinks.otel import *  # noqa: F403
    from stepguard.sinks.stdout import *  # noqa: F403
    from stepguard.tracing import *  # noqa: F403
else:

    def __getattr__(name):
        if name in ("batch", "governance", "guards", "integrations", "stores", "testing"):
            return __import__(f"stepguard.{name}", fromlist=["__name__"])
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'stepguard' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"stepguard.{_MODULE_OF[name]}", fromlist=[name]), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]
