"""Outcomes that come from files of their own."""

import json

import pytest

from stepguard._core import replay_files
from stepguard.guards import LoopGuard
from tests.support.recordings import step, write_lines
from tests.support.traces import stepguard

A, B, C, D = (f"acme__shop-{number}" for number in range(4))


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_lines(path, [value])


def run(**labels):
    return {"steps": [step()] * 5, **labels}


def joined(folder, text=None, encoding="utf-8"):
    """The outcome of each run in the folder, and the whole result."""
    if text is not None:
        (folder / "labels").write_bytes(text.encode(encoding))
    result = json.loads(
        replay_files([folder], [LoopGuard()], outcomes=None if text is None else folder / "labels")
    )
    assert result["damaged"] == {"count": 0, "named": []}
    return [stop["outcome"] for stop in result["stops"]], result


@pytest.fixture
def runs(tmp_path):
    write_lines(tmp_path / "runs.jsonl", [run(id=A, outcome="failure"), run(id=B, outcome="success")])
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"id,outcome\n{A},success\n{B},failure\n",
        f'Results, May\r\n\r\nNote;Instance ID;Resolved\r\n"a;b";{A};TRUE\r\n;;\r\n;{B};0,0\r\n',
        f"\ttask_id\treward\r\t{A}\t1.0\r\t{B}\t0",
        f"{A}, Pass\n{B}, fail\n{A},yes",
        json.dumps({A: True, B: "unresolved"}, indent=1),
        json.dumps({A: {"reward": 1}, B: {"reward": 0}}),
        json.dumps([{"id": A, "solved": 1}, {"id": B, "solved": 0}]),
        f'{{"run_id": "{A}", "passed": true}}\n{{"run_id": "{B}", "passed": false}}',
        json.dumps({"resolved_ids": [A], "unresolved_ids": [B]}),
        json.dumps({"no_generation": [], "resolved": [A]}),
    ],
)
def test_every_form_outranks_the_recording(runs, text, encoding):
    outcomes, result = joined(runs, text, encoding)
    assert outcomes == ["success", "failure"]
    assert result["outcomes"]["rows"] == result["outcomes"]["matched"] > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"id,reward\n\n{A},1\n\n{B},0.5", r':5: "0.5" does not say .* write true or false'),
        (f"{A},1\n{B},1\n{A},0", ":3: .* another outcome on line 1; keep one"),
        (f'{{\n"{A}": "submitted"}}', ':2: "submitted"'),
        (f'[{{"id": "{A}"}}]', ":1: a record needs"),
        (f'{{\n"{A}": tru}}', ":2: not JSON"),
        ("id,outcome\n,1", ":2: an outcome has no id"),
        ("id,outcome\na,0,5", ":2: the row has more than 2 cells"),
        ("colour,size\nred,big", "name them `id` and `outcome`"),
        ("id,outcome\n", "holds no outcomes"),
    ],
)
def test_what_is_ambiguous_is_refused(runs, text, message):
    with pytest.raises(ValueError, match=message):
        joined(runs, text)


def test_the_id_comes_first_then_the_task_then_the_file(tmp_path):
    write_lines(tmp_path / "file.traj.json", [run(id="id", task="task"), run(task="task"), run()])
    assert joined(tmp_path, "file,1\ntask,0\nid,1")[0] == ["success", "failure", "success"]


def test_a_limit_is_remembered_and_an_error_is_no_outcome(tmp_path):
    write_lines(tmp_path / "r.jsonl", [run(id=name, outcome="exhausted") for name in "abcd"])
    assert joined(tmp_path, "a,0\nb,1\nc,error\nd,")[0] == ["exhausted", "success", None, "exhausted"]


@pytest.mark.parametrize("command", [["replay"], ["tune", "--dry-run"]])
def test_the_output_says_that_recorded_outcomes_were_replaced(runs, monkeypatch, command):
    monkeypatch.chdir(runs)
    (runs / "o.csv").write_text(f"{A},1\nother,0")
    said = stepguard(*command, "runs.jsonl", "--outcomes", "o.csv").out.splitlines()[1]
    assert said == "Outcomes: 1 from o.csv, used in place of any that were recorded"
    assert "Outcomes:" not in stepguard(*command, "runs.jsonl").out


def test_rows_that_match_nothing_are_named(runs):
    (runs / "o.csv").write_text(f"{A},1\nother,0")
    status, _, err = stepguard("replay", runs, "--outcomes", runs / "o.csv")
    assert (status, err) == (
        0,
        "stepguard replay: 1 of 2 outcomes matched no run's id, task or file name: other\n",
    )


@pytest.mark.parametrize(
    "reports",
    [
        {
            "m.run.json": {
                "resolved_ids": [A],
                "unresolved_ids": [B, D],
                "empty_patch_ids": [C],
                "error_ids": [D],
            }
        },
        {"results/results.json": {"no_generation": [C], "no_logs": [D], "resolved": [A]}},
        {f"logs/{name}/report.json": {name: {"resolved": name == A}} for name in (A, B, C)},
    ],
    ids=["summary", "leaderboard", "instances"],
)
def test_each_experiment_takes_its_own_result_files(tmp_path, reports):
    for experiment in ("1", "2", "unjudged"):
        for name in (A, B, C, D):
            write(tmp_path / experiment / "trajs" / f"{name}.traj", run())
    for name, report in reports.items():
        write(tmp_path / "1" / name, report)
    write(tmp_path / "2" / "report.json", {"resolved_ids": [B], "unresolved_ids": [A]})
    expected = ["success", "failure", "failure", None, "failure", "success", None, None, *[None] * 4]
    assert joined(tmp_path)[0] == expected


def test_result_files_that_disagree_give_no_outcome(runs):
    write(runs / "one.json", {"resolved_ids": [A, B], "unresolved_ids": []})
    write(runs / "two.json", {"resolved_ids": [A], "unresolved_ids": [B]})
    assert joined(runs)[0] == ["success", None]
    assert "disagree on 1 run" in stepguard("replay", runs).err
