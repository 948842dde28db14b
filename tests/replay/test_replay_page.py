import json
import subprocess
import sys

import pytest

from stepguard.cli import _replay_page
from tests.support.recordings import step, write_config, write_lines
from tests.support.traces import Recording, stepguard, write

LOOP = {"type": "LoopGuard", "max_repeats": 3}


def limit(steps):
    return {"type": "MaxStepsGuard", "max_steps": steps}


def run(name, outcome, length, **per_step):
    steps = [step("work", f"part {name} {n}", f"did {n}", **per_step) for n in range(1, length + 1)]
    return {"id": name, "outcome": outcome, "steps": steps}


def benchmark(**per_step):
    solved = [run(f"good-{n}", "success", 2 + n % 5, **per_step) for n in range(40)]
    return solved + [run(f"bad-{n}", "failure", 10 + n, **per_step) for n in range(10)]


def embedded(page):
    return json.loads(page.read_text("utf-8").partition('application/json">')[2].partition("</script>")[0])


@pytest.fixture
def show(chromium, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.html"

    def show(runs, *guards, command=("replay",), **options):
        path = write_lines(tmp_path / "runs.jsonl", runs) if isinstance(runs, list) else runs
        config = ["--config", write_config(tmp_path / "guards.json", *guards)] if guards else []
        assert stepguard(*command, path, *config, "--html", page).status == 0
        chromium.open(page, **options)
        return chromium

    yield show
    chromium.assert_kept_to(page)


def looks(browser):
    return browser.evaluate("[...document.querySelectorAll('li')].map((e) => e.className)")


def test_a_false_stop_comes_first_with_its_repeats_and_what_followed(show):
    steps = [step("open", "a.txt", "text"), *[step()] * 4, step("answer", "42", "right")]
    lucky = {"id": "lucky", "outcome": "success", "steps": steps}
    browser = show([{"id": "stuck", "outcome": "failure", "steps": [step()] * 9}, lucky], LOOP)
    assert browser.texts(".tile b")[:3] == ["2", "100.00%", "66.7%"]
    assert browser.texts("#runs .pill") == ["False stop", "Unsolved"]
    assert browser.texts(".verdict b") == ["Stopped by LoopGuard at step 4"]
    assert looks(browser) == ["step", "repeat", "repeat", "repeat", "stop", "repeat beyond", "after"]
    assert browser.texts("li .tag") == ["evidence", "same as 2", "same as 2", "same as 2"]
    assert (browser.texts("li code")[-1], browser.texts("li .detail")[-1]) == ("42", "right")
    assert browser.texts("#aftermath") == ["The recording went on for 2 more steps, and solved its task."]
    browser.click("#runs tbody tr:last-child")
    assert browser.texts("#timeline h2") == ["stuck"]
    browser.click("#search")
    browser.send("Input.insertText", text="LUCK")
    assert browser.texts("#runs .pill") == ["False stop"]


def test_lengths_have_their_limits_and_the_curve_has_the_replayed_settings(show):
    runs = [*benchmark(cost_usd=0.25), run("other", None, 3, cost_usd=0.25)]
    ceiling = {"type": "CostCeilingGuard", "max_cost_usd": 4}
    browser = show(runs, limit(5), ceiling, {"type": "TimeoutGuard", "max_seconds": 9})
    assert browser.texts("#lengths figcaption b") == ["Steps", "Cost"]
    assert browser.texts("#lengths text.limit") == ["limit 5", "limit $4.00"]
    assert browser.texts("#by-steps p") == [
        "Solved: 40 runs, median 4, 20% over the limit",
        "Unsolved: 10 runs, median 14, 100% over the limit",
        "No outcome: 1 run, median 3, 0% over the limit",
    ]
    assert "max_seconds could not be judged on any run" in browser.texts(".notice")[0]
    assert "replayed settings" in browser.texts("#curve text") and len(browser.texts("#curve .point")) == 3


def test_tune_shows_its_guarantee_and_the_runs_that_its_settings_stop(show, tmp_path):
    browser = show(benchmark(), command=("tune", "--max-false-stops", "5%", "--dry-run"))
    assert browser.texts(".tile b")[:3] == ["10", "0.00%", "≤ 4.88%"]
    assert "95% upper bound: 11.32%" in browser.texts(".tile")[2]
    assert "tuned for 5%" in browser.texts("#curve text")
    assert browser.texts("#runs td:nth-child(4)")[9:] == ["7 of 10"]
    assert not list(tmp_path.glob("stepguard.*"))


@pytest.mark.parametrize("command", ["replay", "tune"])
@pytest.mark.parametrize(
    ("runs", "why"),
    [
        ([run("a", None, 1)], "no run has an outcome"),
        ([run("a", "failure", 3)], "measured on solved runs"),
        ([run("a", "success", 3)], "steps of unsolved runs"),
        (benchmark(), "Steps of unsolved runs saved"),
    ],
)
def test_little_data_and_a_narrow_screen(show, command, runs, why):
    browser = show(runs, limit(2), command=(command,), width=390)
    assert why in browser.texts("#curve")[0]
    assert browser.evaluate("document.documentElement.scrollWidth") == 390
    markup = browser.evaluate("document.querySelector('main').innerHTML")
    assert not any(word in markup for word in ("NaN", "undefined", "null", "Infinity"))


def test_users_text_stays_text(show):
    text = "</script><script>alert(1)</script><img src=x onerror=alert(1)><!--\"'$script&lt;"
    tool = "</script><img src=x onerror=alert(1)>"
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": tool, "arguments": text}}]}
    turn = [call, {"role": "tool", "tool_call_id": "c", "content": text + "\u202e"}]
    messages = [{"role": "user", "content": text}, *turn * 5]
    browser = show([{"id": text, "source": text, "outcome": "success", "messages": messages}], LOOP)
    assert browser.texts("#timeline h2") == browser.texts(".task") == [text]
    assert [browser.texts(f"li {part}")[0] for part in ("b", "code", ".detail")] == [
        tool,
        text,
        text + "\\u202e",
    ]
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 2]


def test_a_long_run_keeps_its_ends_and_the_steps_around_its_stop(show):
    browser = show([run("long", "failure", 3000)], limit(1000))
    assert [text.split()[0] for text in browser.texts("li.gap")] == ["910", "1,930"]
    rows = browser.texts("li")
    assert "did 1000" in rows[looks(browser).index("stop") - 1] and "did 3000" in rows[-1]
    assert browser.evaluate("[...document.querySelectorAll('.strip .gap')].map((e) => e.title)") == ["", ""]


def test_an_outcome_that_a_trace_gives_after_its_run_counts(show, tmp_path):
    late, other = Recording(1, "late"), Recording(2, "other")
    for number in range(4):
        late.step(args={"n": number})
        other.step(args={"n": number}).step()
    verdict = {"v": 1, "kind": "event", "name": "run.outcome", "data": {"outcome": "success"}}
    mark = {**verdict, "trace_id": late.records[0]["trace_id"], "run_id": late.id}
    browser = show(write(tmp_path / "t.jsonl", other.end(), late.end(), [mark]), limit(2))
    assert browser.texts("#runs .pill") == ["False stop", "No outcome"]
    assert browser.texts("#by-steps p")[0].startswith("Solved: 1 run, median 4")


def test_the_page_is_limited_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(_replay_page, "MOST_SEARCHED_RUNS", 1000)
    runs = [{**run(f"r{n}", "failure", 25), "source": f"s{n}"} for n in range(1010)]
    huge = {"id": "<" * 9000, "outcome": "success", "steps": [step(*["<" * 9000] * 3)] * 12}
    files, page = write_lines(tmp_path / "r.jsonl", [*runs, huge]), tmp_path / "p.html"
    config = write_config(tmp_path / "c.json", limit(10))
    assert stepguard("replay", files, "--config", config, "--html", page).status == 0
    data = embedded(page)
    assert len(data["runs"]) == 1000 and "1,000 of 1,011 stops" in data["notices"][0]
    assert data["runs"][0]["is_false"] and len(json.dumps(data["runs"][0])) < 3000
    assert len(data["runs"][199]["rows"]) == 25 and len(data["runs"][200]["rows"]) <= 20
    assert len(data["rows"]) == 50 and "too many to search" in data["no_curve"]


@pytest.mark.parametrize("command", [["replay"], ["tune", "--dry-run"]])
def test_a_pipe_gives_a_page_and_the_same_json(tmp_path, command):
    runs = write_lines(tmp_path / "r", [*benchmark(), {"outcome": "failure", "steps": [step()] * 30}])

    def printed(*more):
        arguments = [sys.executable, "-m", "stepguard", *command, "-", "--json", *more]
        return json.loads(subprocess.check_output(arguments, input=runs.read_bytes(), cwd=tmp_path))

    assert printed("--html") == printed()
    (shown,) = embedded(tmp_path / f"stepguard-{command[0]}.html")["runs"]
    assert (shown["id"], len(shown["rows"])) == ("<stdin>:51", 30)


def test_the_page_takes_the_place_of_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (write_lines(tmp_path / name, benchmark()) for name in ("a.jsonl", "b.html"))
    assert stepguard("replay", "--html", first, second).status == 2
    assert stepguard("tune", second, "--html", second).status == 2
    assert stepguard("tune", first, "-o", "c.html", "--html", "c.html").status == 2
    assert first.read_bytes() == second.read_bytes() and len(list(tmp_path.iterdir())) == 2
