"""Notices a budget that was set for agentguard47, which a program would lose by moving to stepguard."""

from __future__ import annotations

import json
import os

from stepguard.config import FILE_NAME, MAX_BYTES


def check_agentguard_budget() -> str | None:
    """Raises `ValueError` if agentguard47 would have given a budget to this program, which has none.

    Returns:
        A warning if agentguard47's config file cannot be read, and otherwise None.
    """
    advice = (
        "stepguard does not read it, so the program would run with no budget. Set STEPGUARD_BUDGET_USD, "
        f"or give budget_usd to init or in {FILE_NAME}, or --budget to stepguard run"
    )
    if os.environ.get("AGENTGUARD_BUDGET_USD", "").strip():
        raise ValueError(f"AGENTGUARD_BUDGET_USD is set, but {advice}. For no budget, unset it.")
    if (path := _agentguard_file()) is None:
        return None
    content = b""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES)
        document = json.loads(content)
        has_budget = isinstance(document, dict) and document.get("budget_usd") is not None
    except (OSError, ValueError, RecursionError) as problem:
        if not (has_budget := b"budget_usd" in content):
            return f"{path} cannot be read ({problem}). If it sets a budget, {advice}."
    if has_budget:
        raise ValueError(f"{path} sets a budget, but {advice}. For no budget, remove it from that file.")
    return None


def _agentguard_file() -> str | None:
    """agentguard47 reads only the nearest one, in the working directory or above it."""
    from pathlib import Path

    try:
        here = Path.cwd()
    except OSError:
        return None
    paths = (os.path.join(folder, ".agentguard.json") for folder in (here, *here.parents))
    return next(filter(os.path.isfile, paths), None)
