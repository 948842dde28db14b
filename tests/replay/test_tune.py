import json
import random
from xml.etree import ElementTree

import pytest

from stepguard import load_guards
from stepguard.cli import main
from tests.support.recordings import replayed, step, write_config, write_lines


def words(rng, count=4):
    return " ".join("".join(rng.choices("ghijklmnopqrstuvwxyz", k=6)) for _ in range(count))


def agent_runs(solved, unsolved, seed=0):
    """Solved runs fail up to four times in a row. Unsolved ones fail on and on, each time in a new way."""
    rng = random.Random(seed)

    def run(number, outcome, failures):
        steps = [step("deploy", words(rng), words(rng), error=n < failures) for n in range(failures + 2)]
        return {"id": number, "source": f"team-{number % 2}", "outcome": outcome, "steps": steps}

    return [run(n, "success", n % 5) for n in range(solved)] + [
        run(solved + n, "failure", 18) for n in range(unsolved)
    ]


@pytest.fixture
def tune(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(runs, *options):
        status = main(["tune", str(write_lines(tmp_path / "runs.jsonl", runs)), *options])
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in options else (status, out + err)

    return run


def written(path="stepguard.json"):
    with open(path) as file:
        return json.load(file)


def test_it_finds_the_setting_that_parts_solved_from_unsolved(tune, tmp_path):
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert {"type": "RetryGuard", "max_retries": 4} in written()["guards"]
    assert (result["held_out"]["false_stops"], result["held_out"]["saved_rate"]) == (0, 0.75)
    assert result["current"]["saved_rate"] < 0.75 and result["warnings"] == []
    assert replayed(tmp_path / "runs.jsonl", *load_guards())["total"] == result["fitted"]


def test_the_text_sets_the_results_beside_the_current_settings(tune):
    status, out = tune(agent_runs(100, 10), "--max-false-stops", "0.05")
    assert status == 0
    for part in ("current settings", "cross-validated", "0.00% (0/100)", "75.0%", "team-1", "max_retries=4"):
        assert part in out


def test_held_out_runs_take_no_part_in_their_own_fit(tune):
    runs = agent_runs(100, 10)
    # A task that only a mild guard spares, attempted more often than the rate allows.
    odd = {"task": "hard", "outcome": "success", "steps": runs[-1]["steps"][8:]}
    result = tune(runs + [{"id": f"odd{n}", **odd} for n in range(8)], "--max-false-stops", "5%", "--json")
    assert (result["fitted"]["false_stops"], result["held_out"]["false_stops"]) == (0, 8)
    assert ["above 5%" in warning for warning in result["warnings"]] == [True, True]


def test_the_order_of_the_runs_makes_no_difference(tune):
    runs, options = agent_runs(60, 8), ("--max-false-stops", "10%", "--json", "--dry-run")
    assert tune(runs, *options) == tune(runs[::-1], *options)


def test_all_but_the_detectors_is_kept(tune, tmp_path):
    kept = [
        {"type": "BudgetGuard", "max_cost_usd": 5, "store": "redis://:hunter2@localhost/0", "key": "k"},
        {"type": "MaxStepsGuard", "max_steps": 3},
        {"type": "ToolPolicy", "tool": "status", "poll": True},
    ]
    path = write_config(
        tmp_path / "stepguard.json", {"type": "LoopGuard"}, *kept, service="bot", budget_usd=2
    )
    path.chmod(0o640)
    mode = path.stat().st_mode
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert written() == {
        "version": 1,
        "guards": result["tuned_guards"] + kept,
        "service": "bot",
        "budget_usd": 2,
    }
    assert result["current_guards"] == [{"type": "LoopGuard", "max_repeats": 3, "window": 6}]
    assert path.stat().st_mode == mode and "hunter2" not in json.dumps(result)


def test_a_hard_link_to_an_input_is_not_overwritten(tune, tmp_path):
    (tmp_path / "curve.svg").hardlink_to(write_lines(tmp_path / "runs.jsonl", []))
    status, out = tune(agent_runs(2, 2), "--svg", "curve.svg")
    assert status == 2 and "one of the inputs" in out


def test_policies_and_a_profile_apply_while_tuning(tune, tmp_path):
    policy = {"type": "ToolPolicy", "tool": "deploy", "exempt": True}
    write_config(tmp_path / "stepguard.json", policy)
    assert tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")["fitted"]["stopped"] == 0
    write_config(tmp_path / "stepguard.json", profile="coding-agent")
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert replayed(tmp_path / "runs.jsonl", *load_guards())["total"] == result["fitted"]


def test_settings_that_are_as_good_stay(tune, tmp_path):
    write_config(tmp_path / "stepguard.json", {"type": "RetryGuard", "max_retries": 4})
    assert "so they stay" in tune(agent_runs(100, 10), "--max-false-stops", "5%")[1]
    assert written()["guards"] == [{"type": "RetryGuard", "max_retries": 4}]


def test_a_config_that_is_copied_elsewhere_keeps_its_store(tune, tmp_path):
    (tmp_path / "old").mkdir()
    budget = {"type": "BudgetGuard", "max_calls": 5, "store": "sqlite:///b.db", "key": "k"}
    old = write_config(tmp_path / "old" / "c.json", budget, trace_file="t.jsonl")
    before = old.read_bytes()
    tune(agent_runs(5, 2), "--config", str(old))
    assert written()["guards"][-1]["store"] == f"sqlite:///{old.parent / 'b.db'}"
    assert (written()["trace_file"], old.read_bytes()) == (str(old.parent / "t.jsonl"), before)


def test_too_few_runs_are_said_to_be_and_give_nothing_strict(tune):
    status, out = tune([*agent_runs(20, 10), {"steps": [step()]}])
    assert status == 0
    assert "Too few runs to support 0.5%: that takes 600 solved runs, and there are 20" in out
    assert "Left out 1 run without an outcome" in out
    [guard] = written()["guards"]
    assert guard["type"] == "StuckGuard" and guard["sensitivity"] in ("medium", 1)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "found no run"),
        ([{"steps": [step()]}], "0 solved, 0 unsolved and 1 without an outcome. To give one: in a trace"),
        (agent_runs(2, 0), "2 solved, 0 unsolved"),
        (agent_runs(0, 2), "0 solved, 2 unsolved"),
    ],
)
def test_it_says_what_it_lacks_and_writes_nothing(tune, tmp_path, runs, message):
    status, out = tune(runs)
    assert status == 2 and message in out
    assert [path.name for path in tmp_path.iterdir()] == ["runs.jsonl"]


@pytest.mark.parametrize(
    "options",
    [
        ["-o", "runs.jsonl"],
        ["--svg", "runs.jsonl"],
        ["-o", "no/such.json"],
        ["-o", "a.svg"],
        ["-o", "notes.txt"],
    ],
)
def test_it_overwrites_nothing_of_another_kind(tune, tmp_path, options):
    (tmp_path / "notes.txt").write_text("mine")
    assert tune(agent_runs(2, 2), *options)[0] == 2
    assert {path.name for path in tmp_path.iterdir()} == {"runs.jsonl", "notes.txt"}
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("rate", ["0", "0.5", "-1%", "nan", "0,5%", "few"])
def test_an_impossible_or_ambiguous_rate_is_refused(tune, capsys, rate):
    with pytest.raises(SystemExit):
        tune([], f"--max-false-stops={rate}")
    assert "as 0.5% or as 0.005" in capsys.readouterr().err


def test_the_curve_has_a_point_for_each_rate_within_the_picture(tune):
    result = tune(agent_runs(100, 10), "--max-false-stops", "3%", "--json")
    picture = ElementTree.parse("stepguard.svg").getroot()
    circles = picture.findall("{*}circle")
    in_legend, ring = 2, 1
    assert len(circles) == in_legend + len(result["curve"]) + ring
    assert all(0 < float(c.get("cx")) < 760 and 0 < float(c.get("cy")) < 480 for c in circles)
    assert "tuned for 3%" in "".join(picture.itertext())
