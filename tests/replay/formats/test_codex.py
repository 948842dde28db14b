"""Codex's saved sessions, and the events of `codex exec --json`."""

import json

import pytest

from tests.support.coding_logs import calls, each, failures, runs_of, tokens, write
from tests.support.recordings import write_lines


def line(kind, payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def call(name):
    return {"type": "function_call", "call_id": name, "name": "shell", "arguments": '{"command": "make"}'}


def output(name, text):
    return {"type": "function_call_output", "call_id": name, "output": text}


def count(total, last):
    usages = {"total_token_usage": total, "last_token_usage": last}
    info = {
        key: {"input_tokens": n, "cached_input_tokens": n // 2, "output_tokens": 1}
        for key, n in usages.items()
    }
    return line("event_msg", {"type": "token_count", "info": info})


def rollout(*items, session="s"):
    wrapped = [item if "payload" in item else line("response_item", item) for item in items]
    return [line("session_meta", {"id": session}), line("turn_context", {"model": "gpt-5"}), *wrapped]


def test_events_that_echo_items_add_nothing(tmp_path):
    lines = rollout(
        message("developer", "Rules"),
        message("user", "<environment_context>here</environment_context>"),
        message("user", "Build it"),
        line("event_msg", {"type": "user_message", "message": "Build it"}),
        {"type": "reasoning", "summary": []},
        message("assistant", "Building."),
        call("a"),
        {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "ok"}]},
        output("a", "built"),
        line("world_state", {}),
        {"type": "ghost_snapshot"},
        line("event_msg", {"type": "agent_message", "message": "Built."}),
        message("assistant", "Built."),
    )
    [run] = runs_of(write_lines(tmp_path / "r.jsonl", lines))
    assert (run["id"], run["format"], run["prompt"]) == ("s", "codex", "Build it")
    assert calls(run) == [
        ("shell", {"command": "make"}, "built"),
        ("apply_patch", "*** Begin", "ok"),
        ("respond", "Built.", None),
    ]
    assert (each(run, "turn"), run["replies"][0]["model"]) == ([1, 1, 2], "gpt-5")


@pytest.mark.parametrize("place", [0, 1, 2])
def test_each_count_of_tokens_goes_to_one_reply(tmp_path, place):
    first, second = [call("a"), output("a", "")], [call("b"), output("b", "")]
    first.insert(place, count(1100, 100))
    second.insert(place, count(1300, 200))
    [run] = runs_of(write_lines(tmp_path / "r.jsonl", rollout(*first, count(1100, 100), *second)))
    assert (tokens(run), tokens(run, "cache_read_tokens")) == ([100, 200], [50, 100])


@pytest.mark.parametrize(
    "shown",
    [
        lambda code, time: f"Exit code: {code}\nWall time: {time} seconds\nOutput:\nsame",
        lambda code, time: (
            f"Chunk ID: {time}\nWall time: {time}\nProcess exited with code {code}\nOutput:\nsame"
        ),
        lambda code, time: (
            f"Script {'failed' if code else 'completed'}\nWall time {time} seconds\nOutput:\nsame"
        ),
        lambda code, time: json.dumps(
            {"output": "same", "metadata": {"exit_code": code, "duration_seconds": time}}
        ),
    ],
)
def test_results_lose_their_timings_and_keep_their_failures(tmp_path, shown):
    items = [
        item for time, code in enumerate([2, 2, 0]) for item in (call("a"), output("a", shown(code, time)))
    ]
    [run] = runs_of(write_lines(tmp_path / "r.jsonl", rollout(*items)))
    first, second, _ = each(run, "result")
    assert (first, first[-4:], failures(run)) == (second, "same", [True, True, False])


def test_older_sessions_have_bare_items(tmp_path):
    header = {"id": "old", "timestamp": "2025-05-01T00:00:00Z", "instructions": None}
    items = [message("user", "Build it"), call("a"), output("a", "built")]
    lines = write_lines(tmp_path / "r.jsonl", [header, items[0], {"record_type": "state"}, *items[1:]])
    for path in (lines, write(tmp_path / "r.json", {"session": header, "items": items})):
        [run] = runs_of(path)
        assert (run["id"], run["format"], calls(run)) == (
            "old",
            "codex",
            [("shell", {"command": "make"}, "built")],
        )


def test_a_fork_is_one_run_and_the_next_session_another(tmp_path):
    lines = (
        rollout(session="fork") + rollout(call("a"), session="parent") + rollout(call("a"), session="next")
    )
    assert [run["id"] for run in runs_of(write_lines(tmp_path / "r.jsonl", lines))] == ["fork", "next"]


def test_exec_counts_an_item_once_and_shares_the_tokens(tmp_path):
    def item(phase, name, kind, **more):
        return {"type": f"item.{phase}", "item": {"id": name, "type": kind, **more}}

    edit = {"changes": [{"path": "a.c", "kind": "update"}], "status": "completed"}
    found = {
        "tool": "lookup",
        "arguments": {"q": 1},
        "result": {"content": [{"type": "text", "text": "found"}]},
    }
    lines = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "turn.started"},
        {"type": "error", "message": "Reconnecting"},
        item("completed", "0", "agent_message", text="Starting."),
        item("started", "1", "command_execution", command="make"),
        item("completed", "1", "command_execution", command="make", aggregated_output="no", exit_code=2),
        item("completed", "2", "file_change", **edit),
        item("completed", "3", "file_change", **edit),
        item("completed", "4", "mcp_tool_call", **found),
        item("started", "5", "todo_list", items=[]),
        item("completed", "6", "agent_message", text="Done."),
        item("completed", "5", "todo_list", items=[]),
        {
            "type": "turn.completed",
            "usage": {"input_tokens": 900, "cached_input_tokens": 600, "output_tokens": 60},
        },
    ]
    [run] = runs_of(write_lines(tmp_path / "out.jsonl", lines))
    command, first_edit, second_edit, lookup, plan, answer = calls(run)
    assert (command, lookup) == (("command_execution", "make", "no"), ("lookup", {"q": 1}, "found"))
    assert (plan[0], answer[0], failures(run)) == ("todo_list", "respond", [True] + [False] * 5)
    assert first_edit != second_edit
    assert (sum(tokens(run)), sum(tokens(run, "cache_read_tokens"))) == (900, 600)


def test_lines_of_unknown_kinds_may_come_first(tmp_path):
    saved = [line("session_meta", {"id": "t"}), line("response_item", call("a"))]
    item = {"id": "a", "type": "command_execution", "command": "make", "aggregated_output": "done"}
    printed = [{"type": "thread.started", "thread_id": "t"}, {"type": "item.completed", "item": item}]
    for lines in (saved, printed):
        path = tmp_path / "s.jsonl"
        [plain] = runs_of(write_lines(path, lines))
        [run] = runs_of(write_lines(path, [line("a-later-kind", {}), *lines]))
        assert calls(run) == calls(plain) != []
