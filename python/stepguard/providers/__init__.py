"""Patches that put the calls of the OpenAI, Anthropic and Gemini SDKs under a run's guards."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepguard.providers import anthropic as _anthropic
from stepguard.providers import gemini as _gemini
from stepguard.providers import openai as _openai
from stepguard.transports._patches import HTTP, PatchSettings

if TYPE_CHECKING:
    from stepguard._core import BudgetGuard
    from stepguard.tracing import Tracer

__all__ = [
    "patch_anthropic",
    "patch_anthropic_async",
    "patch_gemini",
    "patch_gemini_async",
    "patch_http",
    "patch_openai",
    "patch_openai_async",
    "unpatch_anthropic",
    "unpatch_anthropic_async",
    "unpatch_gemini",
    "unpatch_gemini_async",
    "unpatch_http",
    "unpatch_openai",
    "unpatch_openai_async",
]

SDKS = _openai.PATCH, _anthropic.PATCH, _gemini.PATCH


def patch_http(tracer: Tracer, *, lower_output_cap: bool = True, nudge: bool = True) -> None:
    """Meters every model call of this process, through any HTTP client that is imported now or later.

    Each request reserves the most that it can cost before it is sent. It is checked by the guards of the open
    run or, if none is open, of a run for its conversation. The budgets and rate limits of every tracer that
    was passed to this function apply too.

    Args:
        tracer: The tracer that records the calls. Its guards apply to calls made outside any run.
        lower_output_cap: Whether a request that the budget cannot pay for in full is sent with a lower
            output cap. If false, it is refused.
        nudge: Whether to tell the model, in its next request, that it is looping or is near a limit.
    """
    HTTP.add_tracer(PatchSettings(tracer, None, bool(lower_output_cap), bool(nudge)))


def unpatch_http(tracer: Tracer | None = None) -> None:
    """Undoes `patch_http` for one tracer, or for all. Calls in flight are still charged."""
    HTTP.remove_tracer(tracer)


def patch_openai(
    tracer: Tracer,
    budget_guard: BudgetGuard | None = None,
    *,
    lower_output_cap: bool = True,
    nudge: bool = True,
) -> None:
    """Meters every client of the `openai` package, sync or async, including clients that already exist.

    Each request reserves the most that it can cost before it is sent. It is checked by the guards of the
    current run, and by the budgets and rate limits of every tracer that has patched the SDK. If stepguard
    does not know this version of the SDK, it warns and meters every client, as `patch_http` does.

    Args:
        tracer: The tracer that records the calls. Its guards apply to calls made outside any run.
        budget_guard: A further budget to charge the calls to.
        lower_output_cap: Whether a request that the budget cannot pay for in full is sent with a lower
            output cap. If false, it is refused.
        nudge: Whether to tell the model, in its next request, that it is looping or is near a limit.

    Raises:
        ImportError: If the SDK is not installed.
    """
    _openai.PATCH.add_tracer(PatchSettings(tracer, budget_guard, bool(lower_output_cap), bool(nudge)))


def patch_anthropic(
    tracer: Tracer,
    budget_guard: BudgetGuard | None = None,
    *,
    lower_output_cap: bool = True,
    nudge: bool = True,
) -> None:
    """Works like `patch_openai`, for the `anthropic` package."""
    _anthropic.PATCH.add_tracer(PatchSettings(tracer, budget_guard, bool(lower_output_cap), bool(nudge)))


def patch_gemini(
    tracer: Tracer,
    budget_guard: BudgetGuard | None = None,
    *,
    lower_output_cap: bool = True,
    nudge: bool = True,
) -> None:
    """Works like `patch_openai`, for the `google-genai` package."""
    _gemini.PATCH.add_tracer(PatchSettings(tracer, budget_guard, bool(lower_output_cap), bool(nudge)))


def unpatch_openai(tracer: Tracer | None = None) -> None:
    """Undoes `patch_openai` for one tracer, or for all. Calls in flight are still charged."""
    _openai.PATCH.remove_tracer(tracer)


def unpatch_anthropic(tracer: Tracer | None = None) -> None:
    """Works like `unpatch_openai`, for the `anthropic` package."""
    _anthropic.PATCH.remove_tracer(tracer)


def unpatch_gemini(tracer: Tracer | None = None) -> None:
    """Works like `unpatch_openai`, for the `google-genai` package."""
    _gemini.PATCH.remove_tracer(tracer)


patch_openai_async, unpatch_openai_async = patch_openai, unpatch_openai
patch_anthropic_async, unpatch_anthropic_async = patch_anthropic, unpatch_anthropic
patch_gemini_async, unpatch_gemini_async = patch_gemini, unpatch_gemini


def unpatch_all(tracer: Tracer | None = None) -> None:
    for patch in HTTP, *SDKS:
        patch.remove_tracer(tracer)
