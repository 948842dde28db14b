"""Patches that put the calls of the OpenAI, Anthropic and Gemini SDKs under a run's guards."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepguard.providers._sdks import anthropic as _anthropic
from stepguard.providers._sdks import gemini as _gemini
from stepguard.providers._sdks import openai as _openai

if TYPE_CHECKING:
    from stepguard._core import BudgetGuard
    from stepguard.providers._patching import SdkStatus
    from stepguard.tracing import Tracer

__all__ = [
    "patch_anthropic",
    "patch_anthropic_async",
    "patch_gemini",
    "patch_gemini_async",
    "patch_openai",
    "patch_openai_async",
    "unpatch_anthropic",
    "unpatch_anthropic_async",
    "unpatch_gemini",
    "unpatch_gemini_async",
    "unpatch_openai",
    "unpatch_openai_async",
]

_PATCHES = _openai.PATCH, _anthropic.PATCH, _gemini.PATCH


def patch_openai(
    tracer: Tracer, budget_guard: BudgetGuard | None = None, *, lower_output_cap: bool = True
) -> None:
    """Meters every client of the `openai` package, sync or async, made earlier or later.

    Each request reserves its worst case before it is sent, and answers to the current run and to the budgets
    and rate limits of every tracer that has patched the SDK.

    Args:
        tracer: Records the calls, and gives the guards for those made outside any run.
        budget_guard: One more budget for the calls to answer to.
        lower_output_cap: Whether a request that the budget cannot pay for in full is sent with a lower
            output cap. If false, it is refused.

    Raises:
        ImportError: If the SDK is not installed.
        RuntimeError: If this version of the SDK cannot be patched.
    """
    _openai.PATCH.hold(tracer, budget_guard, lower_output_cap)


def patch_anthropic(
    tracer: Tracer, budget_guard: BudgetGuard | None = None, *, lower_output_cap: bool = True
) -> None:
    """As `patch_openai`, for the `anthropic` package."""
    _anthropic.PATCH.hold(tracer, budget_guard, lower_output_cap)


def patch_gemini(
    tracer: Tracer, budget_guard: BudgetGuard | None = None, *, lower_output_cap: bool = True
) -> None:
    """As `patch_openai`, for the `google-genai` package."""
    _gemini.PATCH.hold(tracer, budget_guard, lower_output_cap)


def unpatch_openai(tracer: Tracer | None = None) -> None:
    """Undoes `patch_openai` for one tracer, or for all. Calls in flight are still charged."""
    _openai.PATCH.let_go(tracer)


def unpatch_anthropic(tracer: Tracer | None = None) -> None:
    """As `unpatch_openai`, for the `anthropic` package."""
    _anthropic.PATCH.let_go(tracer)


def unpatch_gemini(tracer: Tracer | None = None) -> None:
    """As `unpatch_openai`, for the `google-genai` package."""
    _gemini.PATCH.let_go(tracer)


patch_openai_async, unpatch_openai_async = patch_openai, unpatch_openai
patch_anthropic_async, unpatch_anthropic_async = patch_anthropic, unpatch_anthropic
patch_gemini_async, unpatch_gemini_async = patch_gemini, unpatch_gemini


def unpatch_all(tracer: Tracer | None = None) -> None:
    for patch in _PATCHES:
        patch.let_go(tracer)


def check_sdks() -> list[SdkStatus]:
    """Says of each SDK whether it is installed and can be patched. Imports them, but patches nothing."""
    return [patch.status() for patch in _PATCHES]
