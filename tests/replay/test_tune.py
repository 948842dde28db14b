import json
import os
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


def lengthy_runs(rng, solved, unsolved, **per_step):
    """Nothing repeats. Solved runs have a long tail of lengths, and unsolved ones a longer."""

    def run(outcome, typical):
        length = 2 + int(rng.expovariate(1 / typical))
        steps = [step("work", words(rng, 1), words(rng, 1), **per_step) for _ in range(length)]
        return {"id": f"{rng.random()}", "outcome": outcome, "steps": steps}

    return [run("success", 5) for _ in range(solved)] + [run("failure", 20) for _ in range(unsolved)]


def replayed_with_the_config(tmp_path):
    total = replayed(tmp_path / "runs.jsonl", *load_guards())["total"]
    del total["tools"]
    return total


def test_it_finds_the_setting_that_parts_solved_from_unsolved(tune, tmp_path):
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert {"type": "MaxStepsGuard", "max_steps": 7} in written()["guards"]
    assert result["held_out"]["false_stops"] == 0 and result["held_out"]["saved_rate"] >= 0.65
    assert result["current"]["saved_rate"] < 0.65 and result["warnings"] == []
    assert replayed_with_the_config(tmp_path) == result["fitted"]


@pytest.mark.parametrize(
    ("field", "setting"), [("cost_usd", "max_cost_usd"), ("input_tokens", "max_tokens"), ("t", "max_seconds")]
)
def test_it_limits_whatever_sets_the_unsolved_runs_apart(tune, tmp_path, field, setting):
    rng, unit = random.Random(1), {"cost_usd": 0.01, "input_tokens": 1000, "t": 10}[field]
    runs = lengthy_runs(rng, 150, 0)
    for number, run in enumerate(runs):
        run["outcome"], total = "failure" if number % 3 == 0 else "success", 0
        for each in run["steps"]:
            amount = unit * rng.randint(1, 2) * (30 if run["outcome"] == "failure" else 1)
            total += amount
            each[field] = total if field == "t" else amount
    result = tune(runs, "--max-false-stops", "5%", "--json")
    assert any(setting in guard for guard in written()["guards"])
    assert result["held_out"]["saved_rate"] > 0.5 and result["fitted"]["false_stops"] < 5
    assert replayed_with_the_config(tmp_path) == result["fitted"]


@pytest.mark.parametrize("seed", range(4))
def test_limits_are_judged_as_the_guards_would(tune, tmp_path, seed):
    rng = random.Random(seed)
    runs = lengthy_runs(rng, 2, 40)
    for run in runs:
        for number, each in enumerate(run["steps"]):
            each.update(t=number * 7 + rng.randint(0, 9), cost_usd=rng.randint(0, 5) / 100, turn=number // 2)
            each.update(input_tokens=rng.randint(0, 3) * 100)
    limits = [
        {"type": "MaxStepsGuard", "max_steps": 12},
        {"type": "TimeoutGuard", "max_seconds": 70},
        {"type": "CostCeilingGuard", "max_cost_usd": 0.3},
        {"type": "CostCeilingGuard", "max_tokens": 1500},
    ]
    for guards in [limits[seed]], limits:
        write_config(tmp_path / "stepguard.json", *guards)
        current = tune(runs, "--json", "--dry-run")["current"]
        assert current["stopped"] and current == replayed_with_the_config(tmp_path)


def test_new_runs_are_stopped_within_the_rate_on_average(tune, tmp_path):
    """Each fit is scored on runs that it has not seen. The margin is about two standard errors."""
    rng, rates = random.Random(2), []

    def runs(solved, unsolved):
        made = lengthy_runs(rng, solved, unsolved)
        for run in made:
            pace, price = rng.uniform(1, 30), rng.uniform(0.001, 0.05)
            for number, each in enumerate(run["steps"], 1):
                each.update(t=number * pace, cost_usd=price)
        return made

    new = write_lines(tmp_path / "new.jsonl", runs(600, 0))
    for attempt in range(25):
        result = tune(runs(29, 6), "--max-false-stops", "20%", "--json", "-o", f"{attempt}.json")
        assert result["guaranteed"] and result["expected_false_stop_rate"] == pytest.approx(0.2)
        rates.append(replayed(new, *load_guards(f"{attempt}.json"))["total"]["false_stop_rate"])
    assert 0.1 < sum(rates) / len(rates) < 0.23
    assert sum(rate > result["false_stop_upper_bound"] for rate in rates) <= 3


def test_the_bound_and_the_dollars_for_each_run_lost(tune):
    result = tune(lengthy_runs(random.Random(3), 99, 30, cost_usd=0.1), "--max-false-stops", "1%", "--json")
    assert result["false_stop_upper_bound"] == pytest.approx(1 - 0.05 ** (1 / 99))
    assert result["fitted"]["saved_cost_usd"] == pytest.approx(result["fitted"]["saved_steps"] * 0.1)
    assert result["usd_saved_per_solved_run_lost"] == pytest.approx(result["fitted"]["saved_cost_usd"] / 0.99)


def test_estimates_are_marked_and_set_no_limit(tune):
    runs = [{**run, "model": "gpt-6.2-sol"} for run in lengthy_runs(random.Random(3), 99, 30)]
    status, out = tune(runs, "--max-false-stops", "5%")
    assert (
        status == 0 and "~$" in out and "~ is an estimate" in out and "No cost limit could be judged" in out
    )
    assert "CostCeilingGuard" not in json.dumps(written())


def test_held_out_runs_take_no_part_in_their_own_fit(tune):
    runs = agent_runs(100, 10)
    # A task that only a mild guard spares, attempted more often than the rate allows.
    odd = {"task": "hard", "outcome": "success", "steps": runs[-1]["steps"][8:]}
    result = tune(runs + [{"id": f"odd{n}", **odd} for n in range(9)], "--max-false-stops", "5%", "--json")
    assert (result["fitted"]["false_stops"], result["held_out"]["false_stops"]) == (0, 9)
    assert ["above 5%" in warning for warning in result["warnings"]] == [True, True]


def test_all_but_detectors_and_limits_is_kept(tune, tmp_path):
    kept = [
        {"type": "BudgetGuard", "max_cost_usd": 5, "store": "redis://:hunter2@localhost/0", "key": "k"},
        {"type": "ToolPolicy", "tool": "status", "poll": True},
    ]
    own = [{"type": "MaxStepsGuard", "max_steps": 50, "wrap_up_at_pct": 0.8}, {"type": "CostCeilingGuard"}]
    path = write_config(
        tmp_path / "stepguard.json", {"type": "LoopGuard"}, *own, *kept, service="bot", budget_usd=2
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
    assert result["tuned_guards"][-2:] == [{**own[0], "max_steps": 7}, {**own[1], "max_cost_usd": 1}]
    assert result["current_guards"][0] == {"type": "LoopGuard", "max_repeats": 3, "window": 6}
    assert path.stat().st_mode == mode and "hunter2" not in json.dumps(result)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_password_from_a_private_config_is_not_copied_to_a_public_one(tune, tmp_path):
    budget = {"type": "BudgetGuard", "max_cost_usd": 5, "store": "redis://:hunter2@localhost/0", "key": "k"}
    write_config(tmp_path / "private.json", budget).chmod(0o600)
    assert tune(agent_runs(2, 2), "--config", "private.json")[0] == 0
    assert budget in written()["guards"]
    assert (tmp_path / "stepguard.json").stat().st_mode & 0o777 == 0o600


def test_the_requested_rate_is_one_point_of_the_curve(tune):
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    rates = [point["max_false_stops"] for point in result["curve"]]
    assert rates == [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1]
    other = tune(agent_runs(100, 10), "--max-false-stops", "2%", "--json", "-o", "other.json")
    assert result["curve"] == other["curve"]


def test_only_a_limit_that_breaks_the_rate_is_raised_and_that_is_said(tune, tmp_path):
    timeout = {"type": "TimeoutGuard", "max_seconds": 600}
    write_config(tmp_path / "stepguard.json", {"type": "MaxStepsGuard", "max_steps": 3}, timeout)
    assert (
        "MaxStepsGuard(max_steps=3) was raised to 7"
        in tune(agent_runs(100, 10), "--max-false-stops", "5%")[1]
    )
    assert timeout in written()["guards"]


def test_tuning_again_makes_nothing_worse(tune):
    runs = lengthy_runs(random.Random(4), 120, 40, cost_usd=0.1)
    first, second = (tune(runs, "--max-false-stops", "5%", "--json") for _ in range(2))
    assert second["current"] == first["fitted"]
    assert second["false_stop_upper_bound"] == first["false_stop_upper_bound"]
    assert second["fitted"]["saved_steps"] >= first["fitted"]["saved_steps"]
    assert tune(runs, "--max-false-stops", "1%", "--json")["fitted"]["false_stops"] == 0


def test_with_too_few_runs_it_says_what_they_support_and_changes_nothing(tune):
    status, out = tune([*agent_runs(20, 10), {"steps": [step()]}])
    assert status == 0
    assert "needs 199 solved runs, and there are 20" in out and "(--max-false-stops 4.8%)" in out
    assert "Left out 1 run without an outcome" in out
    assert written()["guards"] == [{"type": "StuckGuard", "sensitivity": "medium"}]
    assert tune(agent_runs(20, 10), "--max-false-stops", "4.8%", "--json", "-o", "new.json")["guaranteed"]


def test_solved_runs_alone_give_a_step_limit(tune):
    assert tune(agent_runs(30, 0), "--max-false-stops", "5%", "--json")["guaranteed"]
    assert written()["guards"][1:] == [{"type": "MaxStepsGuard", "max_steps": 7}]


def test_without_outcomes_limits_follow_the_spread(tune, tmp_path):
    runs = [{"steps": run["steps"]} for run in lengthy_runs(random.Random(5), 50, 0, cost_usd=0.01)]
    longest = max(len(run["steps"]) for run in runs)
    status, out = tune(runs)
    assert status == 0 and "No guarantee" in out and "--outcomes" in out
    _detector, steps, cost = written()["guards"]
    assert steps["max_steps"] == pytest.approx(2 * longest, abs=1)
    assert cost["max_cost_usd"] == pytest.approx(0.02 * longest, rel=0.02)
    write_config(tmp_path / "stepguard.json", {"type": "MaxStepsGuard", "max_steps": 9})
    assert not tune(runs, "--json")["guaranteed"] and written()["guards"][0]["max_steps"] == 9


def test_without_a_step_it_writes_nothing(tune, tmp_path):
    status, out = tune([])
    assert status == 2 and "found no run" in out
    assert [path.name for path in tmp_path.iterdir()] == ["runs.jsonl"]


def test_the_text_sets_the_results_beside_the_current_settings(tune):
    status, out = tune(agent_runs(100, 10), "--max-false-stops", "0.05")
    assert status == 0
    for part in (
        "current settings",
        "cross-validated",
        "0.00% (0/100)",
        "team-1",
        "max_steps=7",
        "Guarantee",
    ):
        assert part in out


def test_the_order_of_the_runs_makes_no_difference(tune):
    runs, options = agent_runs(60, 8), ("--max-false-stops", "10%", "--json", "--dry-run")
    assert tune(runs, *options) == tune(runs[::-1], *options)


def test_a_hard_link_to_an_input_is_not_overwritten(tune, tmp_path):
    (tmp_path / "curve.svg").hardlink_to(write_lines(tmp_path / "runs.jsonl", []))
    status, out = tune(agent_runs(2, 2), "--svg", "curve.svg")
    assert status == 2 and "one of the inputs" in out


def test_policies_and_a_profile_apply_while_tuning(tune, tmp_path):
    policy = {"type": "ToolPolicy", "tool": "deploy", "exempt": True}
    write_config(tmp_path / "stepguard.json", policy)
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert [guard["type"] for guard in result["tuned_guards"]] == ["StuckGuard", "MaxStepsGuard"]
    write_config(tmp_path / "stepguard.json", profile="coding-agent")
    result = tune(agent_runs(100, 10), "--max-false-stops", "5%", "--json")
    assert replayed_with_the_config(tmp_path) == result["fitted"]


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


def test_the_curve_claims_nothing_that_the_runs_cannot_show(tune):
    tune(agent_runs(5, 5), "--max-false-stops", "5%")
    picture = ElementTree.parse("stepguard.svg").getroot()
    assert not picture.findall("{*}circle") and "too few solved" in "".join(picture.itertext())
    tune(agent_runs(30, 0), "--max-false-stops", "5%")
    picture = ElementTree.parse("stepguard.svg").getroot()
    assert not picture.findall("{*}polyline") and "There is no curve" in "".join(picture.itertext())


def test_the_curve_has_a_point_for_each_supported_rate_within_the_picture(tune):
    result = tune(agent_runs(100, 10), "--max-false-stops", "3%", "--json")
    picture = ElementTree.parse("stepguard.svg").getroot()
    circles = picture.findall("{*}circle")
    in_legend, ring = 2, 1
    # A fold leaves 95 solved runs, which do not support 1%.
    supported = [point for point in result["curve"] if point["max_false_stops"] > 0.01]
    assert len(circles) == in_legend + len(supported) + ring == 7
    assert all(0 < float(c.get("cx")) < 760 and 0 < float(c.get("cy")) < 480 for c in circles)
    assert "tuned for 3%" in "".join(picture.itertext())


def plain_runs(lengths, outcome, seconds=None):
    rng = random.Random(len(lengths))
    return [
        {
            "id": f"{outcome}-{number}",
            "outcome": outcome,
            "steps": [
                step("work", words(rng, 1), words(rng, 1), t=seconds and seconds * (n + 1))
                for n in range(length)
            ],
        }
        for number, length in enumerate(lengths)
    ]


@pytest.mark.parametrize("own", [[], [{"type": "MaxStepsGuard", "max_steps": 15}]])
def test_of_runs_left_out_in_turn_no_more_than_the_rate_are_stopped_under_a_guarantee(tune, tmp_path, own):
    """This is the guarantee itself, with no sampling error."""
    solved, unsolved, stopped = plain_runs(range(3, 23), "success", 2), plain_runs([60, 80], "failure", 9), 0
    for run in solved:
        write_config(tmp_path / "stepguard.json", *own)
        others = [other for other in solved if other is not run]
        assert tune(others + unsolved, "--max-false-stops", "25%", "--json")["guaranteed"]
        stopped += len(replayed(write_lines(tmp_path / "one.jsonl", [run]), *load_guards())["stops"])
    assert 0 < stopped <= 5


def test_a_limit_that_ends_solved_runs_at_their_last_step_is_raised(tune, tmp_path):
    write_config(tmp_path / "stepguard.json", {"type": "MaxStepsGuard", "max_steps": 10})
    result = tune(
        plain_runs([10, 5] * 10, "success") + plain_runs([30], "failure"),
        "--max-false-stops",
        "10%",
        "--json",
    )
    assert [limit["to"] for limit in result["raised_limits"]] == [11]


def test_runs_of_one_length_leave_room_for_another_limit(tune):
    runs = plain_runs([8] * 40, "success", 1) + plain_runs([8] * 10, "failure", 60)
    assert tune(runs, "--max-false-stops", "5%", "--json")["fitted"]["saved_rate"] > 0.5


def test_a_limit_that_cannot_be_judged_stays_outside_the_guarantee(tune, tmp_path):
    write_config(tmp_path / "stepguard.json", {"type": "TimeoutGuard", "max_seconds": 1})
    assert "Your max_seconds could not be judged" in tune(agent_runs(40, 5), "--max-false-stops", "5%")[1]


def test_tokens_with_an_unknown_cache_give_only_an_estimate_of_dollars(tmp_path):
    def total(**cache):
        steps = [step(args=n, input_tokens=10_000, **cache) for n in range(5)]
        return replayed(write_lines(tmp_path / "r.jsonl", [{"model": "gpt-6.2-sol", "steps": steps}]))[
            "total"
        ]

    unknown, uncached = total(), total(cache_read_tokens=0)
    assert unknown["cost_usd"] == uncached["estimated_cost_usd"] == 0
    assert 0 < unknown["estimated_cost_usd"] < uncached["cost_usd"] / 2


def test_too_few_runs_are_said_first_and_nothing_is_called_tuned(tune):
    _, out = tune(lengthy_runs(random.Random(1), 40, 20, cost_usd=0.01))
    assert out.splitlines()[1].startswith("Too few runs") and out.count("Too few runs") == 1
    assert "tuned" not in out.lower() and "for each" not in out


def test_replay_reports_the_savings_that_tune_did(tune, capsys):
    runs = lengthy_runs(random.Random(1), 200, 60, cost_usd=0.01)
    fitted = tune(runs, "--max-false-stops", "5%", "--json")["fitted"]
    assert fitted["false_stops"] and main(["replay", "runs.jsonl", "--config", "stepguard.json"]) == 0
    assert (
        f"saving {fitted['saved_steps']:,} steps, ${fitted['saved_cost_usd']:.2f}." in capsys.readouterr().out
    )
