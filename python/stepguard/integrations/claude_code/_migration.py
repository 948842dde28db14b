"""Turns state of version 1, which listed each agent's latest steps, into the snapshots of version 2."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from stepguard._core import Limits, Run, Spent, Usage, advance_run, report_step, report_usage, value_hash
from stepguard.errors import GuardError
from stepguard.integrations.claude_code._files import SESSION_FILE, Folder, agent_file

Json = dict[str, Any]


def migrate(folder: Folder, old: Json, own: list[Any], shared: list[Any], guards: list[Any]) -> Json:
    """Rewrites the folder and gives the session's new state. If it is cut short, it can be done again."""
    try:
        began, agents = old["run"]["began"], {}
        for file in {agent_file(""), *folder.agent_files()}:
            journal = folder.load(file) or {}
            if journal.get("version", 1) == 1:
                journal = journal if journal.get("began") == began else {}
                run = _agent(
                    _session_of(folder), _text(file[len("agent-") : -len(".json")]), journal, old, guards
                )
                agents[file] = {"began": began, "turn": 1, "run": json.dumps(run)}
        state = {key: old[key] for key in ("prompt", "stop", "meter")}
        state.update(has_batches=old["waiting"] is not None, began=began, main=agents.pop(agent_file("")))
        state.update(own=_own(own, *old["spent"]), shared=_warned(shared) if old["warned"] else None)
    except (LookupError, TypeError, AttributeError):
        raise folder.damaged(SESSION_FILE) from None
    for file, saved in agents.items():
        folder.save(file, saved)
    folder.save(SESSION_FILE, state)
    with contextlib.suppress(FileNotFoundError):
        folder.remove(agent_file(""))
    return state


def _own(budgets: list[Any], tokens: int, cost_usd: float, calls: int) -> str:
    run = Run(budgets)
    with contextlib.suppress(GuardError):
        report_usage(run, Spent(None, Usage(tokens, 0), cost_usd), "separate", calls=calls)
    return run.snapshot().decode()


def _warned(limits: list[Any]) -> str:
    """A run whose budgets have given the warnings that are due."""
    run = Run(limits)
    with contextlib.suppress(GuardError):
        Limits(run).cost_left()
        Limits(run).check()
    return run.snapshot().decode()


def _agent(session: str, name: str, journal: Json, old: Json, guards: list[Any]) -> Json:
    """Replays an agent's steps into a new run, and then adds the rest of its state to the snapshot."""
    run = Run(guards)
    # A later batch event may report these calls again. A stopped run notes their ids without running its
    # guards.
    run.stop("the calls are steps already")
    for call_id in filter(None, old["recorded"]):
        with contextlib.suppress(GuardError):
            report_step(run, "", None, None, "hook", call_id=call_id, turn=1)
    run.resume()
    # Of the earlier steps only the number matters, to step limits.
    for tool, count in journal.get("earlier", {}).items():
        for number in range(count):
            _retake(run, tool, number, None, False)
    run.resume()
    for seconds, *step in journal.get("steps", []):
        advance_run(run, max(0.0, seconds))
        _retake(run, *step)

    saved: Json = json.loads(run.snapshot())
    saved["turns"]["last_step"] = run.steps_taken
    saved["asked_to_wrap_up"] = journal.get("wrapping_up", False)
    # Only the texts were kept. A run holds one nudge of each kind.
    waiting = "\n".join((old["waiting"] or {}).get(name, []))
    saved["nudges"] = [{"kind": "repeating", "guard": "", "text": waiting, "evidence": []}] if waiting else []
    saved["nudges_are_fetched"] = True
    prompt = repr(old["run"]["began"])
    ids = [f"{value_hash([session, *parts]):016x}" for parts in ([prompt], [prompt, ""], [prompt, name])]
    saved["trace"] = [ids[0] + ids[1], ids[2]]
    if not name:
        cost, dearest = (round(old["run"][key] * 1e9) for key in ("cost_usd", "dearest_usd"))
        saved["spent"]["cost"], saved["forecasts"] = cost, old["prepaid"]
        saved["ceiling"] = {"used": saved["spent"], "dearest_step": dearest, "warned": False}
    return saved


def _retake(run: Run, tool: str, args: object, result: object, failed: bool) -> None:
    try:
        run.step(tool, args, result, error=failed)
    except GuardError:
        # The step was let through at the time, under other settings. A limit that is spent trips again.
        run.resume()


def _session_of(folder: Folder) -> str:
    return _text(os.path.basename(folder.path))


def _text(file_name: str) -> str:
    return bytes.fromhex(file_name).decode("utf-8", "surrogatepass")
