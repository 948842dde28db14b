"""Claude Code's transcripts and streams."""

import pytest

from tests.support.coding_logs import calls, costs, each, failures, refusal, runs_of, tokens, write
from tests.support.recordings import replayed, write_lines

USAGE = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def reply(name, block, model="claude-sonnet-4-5", **more):
    message = {"id": name, "role": "assistant", "model": model, "content": [block], "usage": USAGE}
    return {"type": "assistant", "message": message, **more}


def text(words):
    return {"type": "text", "text": words}


def use(name, tool="Read"):
    return {"type": "tool_use", "id": name, "name": tool, "input": {"path": name}}


def result(name, failed=False, **more):
    return user(
        [{"type": "tool_result", "tool_use_id": name, "content": name * 2, "is_error": failed}], **more
    )


def transcript(*lines, session="s"):
    return [
        {"sessionId": session, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, **line}
        | {"timestamp": f"2026-01-01T00:00:{n % 60:02}Z"}
        for n, line in enumerate(lines)
    ]


def stream(*lines):
    return [{"session_id": "s", **line} for line in [{"type": "system", "subtype": "init"}, *lines]]


def test_the_lines_of_one_reply_are_one_turn_and_one_usage(tmp_path):
    lines = transcript(
        user("A caveat.", isMeta=True),
        user("<command-name>/clear</command-name>"),
        user("Mend the gate"),
        reply("m1", text("Looking.")),
        reply("m1", use("a")),
        result("a"),
        reply("m1", use("b")),
        {"type": "progress", "data": {"message": reply("inner", use("z"))}},
        result("b", failed=True),
        reply("error", text("API Error"), model="<synthetic>"),
        reply("m2", text("Mended.")),
    )
    notes = [{"type": "summary", "summary": "Gate", "leafUuid": "u0"}, {"type": "a-later-kind"}]
    [run] = runs_of(write_lines(tmp_path / "s.jsonl", notes + lines + lines[2:6]))
    assert (run["id"], run["format"], run["prompt"]) == ("s", "claude-code", "Mend the gate")
    assert calls(run) == [
        ("Read", {"path": "a"}, "aa"),
        ("Read", {"path": "b"}, "bb"),
        ("respond", "Mended.", None),
    ]
    assert (each(run, "turn"), failures(run), tokens(run)) == ([1, 1, 2], [False, True, False], [100, 100])
    assert each(run, "ts")[1] - each(run, "ts")[0] == 3


@pytest.mark.parametrize("is_named", [True, False])
def test_interleaved_sidechains_are_runs_of_their_own(tmp_path, is_named):
    def side(agent, parent):
        return {"isSidechain": True, "parentUuid": parent} | ({"agentId": agent} if is_named else {})

    lines = transcript(
        user("Survey"),
        reply("m1", use("t", "Task")),
        user("North", **side("n", None)),
        user("South", **side("s", None)),
        reply("m2", use("a", "Grep"), **side("n", "u2")),
        reply("m3", use("b", "Glob"), **side("s", "u3")),
        result("a", **side("n", "u4")),
        result("b", **side("s", "u5")),
        result("t"),
    )
    runs = runs_of(write_lines(tmp_path / "s.jsonl", lines))
    assert [(run["prompt"], each(run, "tool"), each(run, "result")) for run in runs] == [
        ("Survey", ["Task"], ["tt"]),
        ("North", ["Grep"], ["aa"]),
        ("South", ["Glob"], ["bb"]),
    ]


def test_a_sub_agents_file_is_one_run(tmp_path):
    lines = [
        line | {"isSidechain": True, "agentId": "a7"} for line in transcript(user("Go"), reply("m", use("a")))
    ]
    assert [run["id"] for run in runs_of(write_lines(tmp_path / "agent-a7.jsonl", lines))] == ["s/a7"]


def test_a_new_session_is_a_new_run_unless_it_resumes_the_last(tmp_path):
    first = transcript(user("One"), reply("m1", use("a")), reply("m2", use("b"), sessionId="resumed"))
    second = transcript(user("Two"), reply("m1", use("a")), session="other")
    assert [len(run["steps"]) for run in runs_of(write_lines(tmp_path / "s.jsonl", first + second))] == [2, 1]


@pytest.mark.parametrize("save", [write_lines, write])
def test_a_streams_cost_is_shared_among_its_agents(tmp_path, save):
    lines = stream(
        reply("m1", use("t", "Task")),
        reply("m2", use("a"), parent_tool_use_id="t"),
        result("a", parent_tool_use_id="t"),
        result("t"),
        reply("m3", text("Done")),
        {"type": "result", "subtype": "success", "total_cost_usd": 0.3, "usage": USAGE},
    )
    main, sub = runs_of(save(tmp_path / "out.json", lines))
    assert (each(main, "tool"), each(sub, "tool"), main["outcome"]) == (["Task", "respond"], ["Read"], None)
    assert costs(main) + costs(sub) == pytest.approx([0.1] * 3)


def test_a_long_stream_keeps_its_cost(tmp_path):
    lines = [line for n in range(400) for line in (reply(f"m{n}", use(f"c{n}")), result(f"c{n}"))]
    [run] = runs_of(
        write_lines(tmp_path / "out.jsonl", stream(*lines, {"type": "result", "total_cost_usd": 4}))
    )
    assert sum(costs(run)) == pytest.approx(4)


def test_a_stream_that_ran_out_of_turns_is_exhausted_if_its_trial_failed(tmp_path):
    write(tmp_path / "verifier" / "reward.txt", 0)
    lines = stream(reply("m", use("a")), {"type": "result", "subtype": "error_max_turns"})
    assert runs_of(write(tmp_path / "agent" / "log.json", lines))[0]["outcome"] == "exhausted"


def test_a_result_alone_says_what_to_record(tmp_path):
    assert "stream-json" in refusal(write(tmp_path / "out.json", {"type": "result", "session_id": "s"}))


def test_a_lookalike_with_calls_of_another_shape_is_refused(tmp_path):
    lines = stream(reply("m", text("Reading")), {"type": "tool_call", "tool_call": {"read": {}}})
    assert "resembles Claude Code" in refusal(write_lines(tmp_path / "out.jsonl", lines))


@pytest.mark.parametrize("first", [{"type": "api-request-route", "sessionId": "s"}, {"type": "a-later-kind"}])
def test_lines_of_unknown_kinds_may_come_first(first, tmp_path):
    lines = transcript(user("Mend the gate"), reply("m1", use("a")), result("a"))
    [run] = runs_of(write_lines(tmp_path / "s.jsonl", [first] * 150 + lines))
    assert calls(run) == [("Read", {"path": "a"}, "aa")]
    damaged = replayed(write_lines(tmp_path / "s.jsonl", [first, {"other": 1}, first, *lines]))["damaged"]
    assert (damaged["count"], [damage["line"] for damage in damaged["named"]]) == (1, [2])
