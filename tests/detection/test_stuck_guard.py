import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import LoopDetected, Run, StuckGuard, ToolPolicy
from stepguard.testing import ManualClock
from tests.detection.made_up.shapes import WORDS, Step
from tests.detection.playing import play

PIECES = str.split(
    """
    ok saved no not results output error KeyError null false true code 0 7 12 431 id pid= req_9 took
    ms 5s 10:15 0.25 1930000000 ab12cd34 a1b2 cat src/a.py try1.py try2.py > alpha beta Alpha 北京 天气
    cd && ; | xargs [] успешно
    """
)
PADDING = ["", "", "", " lorem" * 8, " lorem" * 30, " lorem" * 70, " 7" * 12 + " 5s" + " lorem" * 40]
phrases = st.builds(
    lambda words, gap, padding: gap.join(words) + padding,
    st.lists(st.sampled_from(PIECES), max_size=4),
    st.sampled_from([" ", "  ", "\n", ": ", '"']),
    st.sampled_from(PADDING),
)
values = phrases | st.dictionaries(
    st.sampled_from(["path", "userId", "took_ms"]), phrases | st.integers(0, 2)
)
tools = st.sampled_from(str.split("bash edit_file readFile think search_and_replace HTTPGet find next_page"))


@st.composite
def runs(draw):
    def few(values):
        return st.sampled_from(draw(st.lists(values, min_size=1, max_size=5)))

    def varied(stems):
        vary = lambda stem, piece: f"{stem} {piece}" if piece and isinstance(stem, str) else stem  # noqa: E731
        return st.builds(vary, stems, few(st.none() | st.sampled_from(PIECES)))

    results = varied(few(values | st.sampled_from([None, []])))
    step = st.builds(
        Step,
        few(tools),
        varied(few(values)),
        results,
        few(st.booleans()),
        st.sampled_from([0, 1, 1, 60, 900]),
        st.none(),
    )
    return draw(st.lists(step, min_size=8, max_size=30))


@settings(max_examples=200)
@given(runs(), st.sampled_from([1, 3, 10]))
def test_any_stop_follows_a_nudge_and_cites_its_steps(steps, sensitivity):
    nudges, stopped_at, stop = play(steps, [StuckGuard(sensitivity)])
    if stop:
        assert min(nudges) <= stopped_at - 2 and stop.observed >= stop.limit
        assert stop.evidence[-1][0] == stopped_at and f"{stopped_at}" in str(stop)
        assert all(0 <= similarity <= 1 for _, similarity in stop.evidence)


@settings(max_examples=100)
@given(runs(), st.data())
def test_a_restored_run_is_judged_as_if_it_had_gone_on(steps, data):
    """A snapshot has sketches where the run has samples of text, and must come to the same verdicts."""
    guards, restore_at = [StuckGuard(3)], data.draw(st.integers(1, len(steps)))
    clock, found = ManualClock(), {}
    run = Run(guards, clock=clock)
    for number, (tool, args, result, error, seconds, _) in enumerate(steps, 1):
        clock.advance(seconds)
        try:
            found[number] = run.step(tool, args, result, error=error)
        except LoopDetected as stop:
            found[number] = stop
            break
        if number == restore_at:
            run = Run.restore(run.snapshot(), guards, clock=clock)
    nudges, stopped_at, stop = play(steps, guards)
    expected = nudges | ({stopped_at: stop} if stop else {})
    assert {at: str(said) for at, said in found.items() if said} == {
        at: str(said) for at, said in expected.items()
    }


@given(st.lists(st.tuples(tools, values), max_size=40))
def test_new_results_are_never_nudged(calls):
    assert not play(
        [Step(tool, args, f"{word} " * 30) for (tool, args), word in zip(calls, WORDS, strict=False)]
    ).nudges


def repeat(run, times, tool="probe"):
    return [
        run.step(tool, {"query": "secret plans"}, "No results for the secret plans") for _ in range(times)
    ]


def test_the_nudge_says_what_is_repeated_and_the_stop_how_to_allow_it():
    run = Run()
    *before, nudge = repeat(run, 4)
    assert before == [None] * 3 and (nudge.kind, nudge.guard) == ("repeating", "StuckGuard")
    assert "same call to 'probe' and getting the same result (steps 1, 2, 3, 4)" in nudge.text
    assert nudge.evidence == [(1, 1.0), (2, 1.0), (3, 1.0), (4, 1.0)]
    with pytest.raises(LoopDetected, match=r"8, 9\).*'probe', poll=True.*sensitivity='medium'") as caught:
        repeat(run, 5)
    stop = caught.value
    assert (stop.guard, stop.code, stop.limit) == ("StuckGuard", "stuck_repeating", 1)
    assert stop.observed >= 1 and "secret" not in str(stop) + nudge.text
    for policy in ToolPolicy("probe", poll=True), ToolPolicy("probe", exempt=True):
        assert not any(repeat(Run([StuckGuard(), policy]), 50))


@pytest.mark.parametrize(("failed", "setting"), [(False, "poll"), (True, "exempt")])
def test_the_policy_that_a_stop_advises_lets_the_calls_through(failed, setting):
    def poll(*policies):
        clock = ManualClock()
        run = Run([StuckGuard(), *policies], clock=clock)
        for _ in range(60):
            clock.advance(5)
            run.step("render", {"job": 7}, "⏳", error=failed)

    with pytest.raises(LoopDetected, match=f"'render', {setting}=True"):
        poll()
    poll(ToolPolicy("render", **{setting: True}))


def test_the_stop_of_a_cycle_cites_each_of_its_calls():
    stop = play([Step("build", None, "no such target", True), Step("cat", "Makefile", "all: docs")] * 10).stop
    assert "'build' kept repeating a call and its result (steps 1, 3, 5, 7, 9, 11; other calls" in str(stop)
    assert "got no further at steps 4, 6, 8, 10)" in str(stop)


def test_a_stop_for_changed_requests_has_their_similarity_in_its_evidence():
    stop = play(
        [Step("search", f"cheap flights to Lisbon {word}", "No results found.") for word in WORDS]
    ).stop
    assert stop.code == "stuck_same_result" and "same result for changed requests (steps 1, 2, " in str(stop)
    assert all(0.5 < similarity < 1 for _, similarity in stop.evidence)


def test_commands_that_do_nothing_are_stopped():
    stop = play(
        [Step("bash", {"command": f"echo about to {word}"}, f"about to {word}") for word in WORDS]
    ).stop
    assert stop.code == "stuck_idle" and "commands that do nothing" in str(stop)


def test_going_round_the_same_pages_is_stopped():
    pages = [Step("click", f"tab {word}", f"{word} " * 200) for word in WORDS[:12]]
    assert play(pages).stop is None
    assert "going back to results" in str(play(pages * 3).stop)


def test_edits_that_keep_failing_in_new_ways_are_stopped():
    run = Run()
    with pytest.raises(LoopDetected) as caught:
        for word in WORDS:
            run.step("edit", f"import os and sys and {word}", f"undefined name {word[::-1]}", error=True)
    assert caught.value.code == "stuck_failing"


def test_an_agent_that_takes_the_hint_goes_on_and_is_warned_afresh():
    run = Run()
    for tool in ("probe", "poke", "prod"):
        assert any(repeat(run, 4, tool))
        for word in WORDS:
            assert run.step("read", word, f"all about the {word} {tool}") is None


@pytest.mark.parametrize("sensitivity", ["low", "medium", "high", 0.1, 10])
def test_one_nudge_always_comes_first(sensitivity):
    nudges, stopped_at, _ = play([Step("search", "a", "No results found.")] * 100, [StuckGuard(sensitivity)])
    assert len(nudges) == 1 and min(nudges) <= stopped_at - 2


def test_presets_are_in_order():
    steps = [Step("ask", "why", "I am afraid that I do not know.")] * 20
    low, medium, high = (play(steps, [StuckGuard(preset)]).stopped_at for preset in ("low", "medium", "high"))
    assert low > medium > high


def test_a_failure_without_text_is_a_result():
    assert play([Step("connect", "db", None, error=True)] * 10).stop is not None


def test_resume_forgets_the_loop():
    run = Run()
    with pytest.raises(LoopDetected):
        repeat(run, 10)
    run.resume()
    assert repeat(run, 2) == [None, None]


def test_a_change_in_the_middle_of_megabytes_is_progress():
    run, half = Run(), "the same old text\n" * 100_000
    assert not any(run.step("report", None, f"{half}{word}{half}") for word in WORDS[:12])


@pytest.mark.parametrize("key", ["command", "cmd"])
@pytest.mark.parametrize(
    "others", [{}, {"timeout": 60}, {"run_in_background": False, "description": "Look at the code"}]
)
def test_other_arguments_do_not_hide_that_a_command_only_reads(key, others):
    steps = []
    for number in range(10):
        steps.append(Step("bash", {key: "make test", **others}, "FAILED test_login: expected 200, got 500"))
        steps.append(Step("bash", {key: f"cat part_{number}.py", **others}, f"def part_{number}(): ..."))
    assert play(steps).stop.code == "stuck_repeating"


@pytest.mark.parametrize(
    "result",
    [
        "Aucun résultat (0,{} secondes)",
        "Keine Treffer ({} Millisekunden)",
        "見つかりません（0.{}秒）",
        "見つかりません（{}ミリ秒）",
        "未找到 5时{0}分{0}秒",
        "Ничего не найдено за {} мс",
        "Ничего не найдено за 0.{} с",
        "Ничего не найдено ({} сек)",
    ],
)
def test_a_time_in_another_language_does_not_hide_a_repeat(result):
    run = Run()
    with pytest.raises(LoopDetected):
        for number in range(10, 22):
            run.step("search", {"id": 7}, result.format(number))


@pytest.mark.parametrize(
    "result", ["得点は{}分です", "{}件を処理しました", "Обработано {} секций", "Из них {} с ошибками"]
)
def test_another_number_in_those_languages_is_still_content(result):
    run = Run()
    assert not any(run.step("search", {"id": 7}, result.format(number)) for number in range(10, 60))
