import json
import subprocess
import sys

import pytest

from stepguard.analysis import _page
from tests.support.traces import NOON, Recording, stepguard, write


@pytest.fixture
def show(chromium, tmp_path):
    """Opens the page of some runs. It must load nothing but itself, and log no complaint."""
    page = tmp_path / "report.html"

    def show(*runs, **options):
        assert stepguard("report", write(tmp_path / "t.jsonl", *runs), "--html", page).status == 0
        chromium.open(page, **options)
        return chromium

    yield show
    chromium.assert_kept_to(page)


def names(browser):
    return [text.split(" ", 1)[1] for text in browser.texts("#runs td:first-child")]


def test_what_another_format_lacks_is_shown_as_unknown(show):
    steps = [{"tool": "search", "args": "hours", "observation": "none"}]
    browser = show([{"id": "try-1", "task": "find the hours", "steps": steps}])
    assert browser.texts("#runs td") == [
        "try-1 find the hours",
        "Completed",
        "\u2013",
        "\u2013",
        "1",
        "unknown",
        "unknown",
    ]
    assert "steps" in browser.texts("#source")[0] and "unknown cost" in browser.texts("#timeline")[0]
    assert "1970" not in browser.texts("body")[0]


def three_runs():
    looping = Recording(2, "looping", at=NOON + 60).step("read", {"file": "a"}).call(cost=0.5)
    looping.step("search", {"q": "x"}, "none").step("search", {"q": "x"}, "none")
    looping.step(
        "search", {"q": "x"}, "none", before_end=lambda: looping.stop(evidence=[[2, 1], [3, 1], [4, 1]])
    )
    return [
        Recording(1, "dear").call(cost=2).step().end(),
        looping.end(),
        Recording(3, "cheap", at=NOON + 120).call(cost=0.1).step().step(args={"n": 2}).end(),
    ]


def test_it_opens_on_the_stop_and_the_repeats_stand_out(show):
    browser = show(*three_runs())
    assert browser.texts(".tile b")[:3] == ["3", "1", "$2.60"]
    assert any(tip.endswith("$0.50, $2.50 so far\n1 stop") for tip in browser.texts("#chart title"))
    assert browser.texts(".verdict") == ["Stopped by LoopGuardIt looped."]
    rows = browser.evaluate(
        "[...document.querySelectorAll('li')].map((e) => [e.className, getComputedStyle(e).backgroundColor])"
    )
    assert [kind for kind, _ in rows] == ["step", "model", "repeat", "repeat", "repeat", "stop"]
    assert len({rows[0][1], rows[2][1], rows[5][1]}) == 3
    assert browser.texts("li .tag") == ["evidence", "same as 2", "same as 2"]


def test_sorting_filtering_and_choosing(show):
    browser = show(*three_runs())
    assert names(browser) == ["dear", "looping", "cheap"]
    browser.click("#runs th:nth-child(5) button")
    assert names(browser) == ["looping", "cheap", "dear"]
    browser.click("#runs th:nth-child(5) button")
    assert names(browser) == ["dear", "cheap", "looping"]
    browser.click("#runs tbody tr:nth-child(2)")
    assert browser.texts("#timeline h2")[0].startswith("cheap") and not browser.texts(".verdict, li.repeat")
    browser.click("#search")
    browser.send("Input.insertText", text="LOOPG")
    assert names(browser) == ["looping"]
    link = browser.evaluate("location.hash")
    assert show(*three_runs(), fragment=link).texts("#timeline h2")[0].startswith("cheap")


def test_trace_text_stays_text(show):
    text = "</script><script>alert(1)</script><img src=x onerror=alert(1)><!--\"'$script&lt;\u2028"
    run = Recording(1, text, text).call(text).step(text, {text: text}, text).step(error={"message": text})
    browser = show(run.stop(text, text, message=text + "\u202e").end(), text)
    assert (names(browser), browser.texts("#models td:first-child")) == ([text], [text])
    assert browser.texts(".verdict") == [f"Stopped by {text}{text}\\u202e"]
    assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 3]
    assert "1 damaged line" in browser.texts(".notice")[0]


def test_a_direction_override_is_escaped_in_tooltips_too(show):
    browser = show(Recording(1).step("read\u202eelif").end())
    assert browser.texts("#tools td:first-child") == ["read\\u202eelif"]
    tooltips = browser.evaluate(
        "[...document.querySelectorAll('#tools [title], .strip i')].map((e) => e.title)"
    )
    assert tooltips == ["read\\u202eelif"] * 2


def test_ten_thousand_runs(show):
    lines = "\n".join(map(json.dumps, Recording(1, "task NUMBER").call(cost=0.5).step().end().records))
    browser = show(
        *(
            lines.replace(Recording(1).id, f"{number:016x}")
            .replace("NUMBER", str(number))
            .replace(": 0.5", f": {number}")
            for number in range(10_000)
        )
    )
    assert (browser.texts("#range"), names(browser)[0]) == (["1–15 of 10,000"], "task 9999")
    assert browser.evaluate("document.querySelectorAll('*').length") < 1000
    browser.click("#runs th:last-child button")
    browser.click("#next")
    browser.click("#runs tbody tr")
    assert browser.texts("#timeline h2")[0].startswith("task 15 ") and len(browser.texts("li")) == 2


def test_what_does_not_fit_is_said_and_the_stop_is_kept(show, monkeypatch):
    monkeypatch.setitem(_page.LISTING, "limit", 2)
    long = Recording(9, "long")
    for number in range(3000):
        long.step(args={"n": number})
    browser = show(long.stop().end(), *three_runs())
    assert sorted(names(browser)) == ["long", "looping"] and "2 of 4 runs" in browser.texts(".notice")[0]
    browser.click("#runs tbody tr:last-child")
    assert browser.texts("li.gap") == ["2,001 more left out of this page"]
    assert '{"n": 2999}' in browser.texts("li")[-2] and "Stopped by" in browser.texts("li")[-1]


@pytest.mark.parametrize("runs", [[], [[{"kind": "event", "name": "timeless"}]], three_runs()])
def test_little_data_and_a_narrow_screen(show, runs):
    browser = show(*runs, width=390)
    assert browser.texts(".tile b")[0] == str(len(runs))
    assert browser.evaluate("document.documentElement.scrollWidth") == 390
    assert not any(word in browser.texts("main")[0] for word in ("NaN", "undefined", "null"))


def test_standard_input_and_the_default_name(tmp_path):
    trace = write(tmp_path / "t", *three_runs()).read_bytes()
    subprocess.run(
        [sys.executable, "-m", "stepguard", "report", "-", "--html"], input=trace, cwd=tmp_path, check=True
    )
    page = (tmp_path / "stepguard-report.html").read_text(encoding="utf-8")
    assert "It looped." in page and "stdin>" in page


def test_a_trace_is_never_taken_for_the_page(tmp_path):
    first, second = (write(tmp_path / name, *three_runs()) for name in ("a.jsonl", "b.jsonl"))
    assert stepguard("report", "--html", first, second).status == 2
    assert first.read_bytes() == second.read_bytes()
