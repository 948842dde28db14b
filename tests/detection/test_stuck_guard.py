import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stepguard import LoopDetected, Run, StuckGuard
from stepguard.testing import ManualClock
from tests.detection import field_cases, stuck_model
from tests.detection.field_cases import Step

WEIGHTS = stuck_model.weights()
# The sum can be read only where it passes a limit, so every run is played against many limits.
SENSITIVITIES = [1.0, 1.5, 2.5, 4.0, 6.0, 10.0]


def native(steps, sensitivity):
    """Each step's verdict up to the first stop, and the sum at that stop."""
    clock, found = ManualClock(), []
    run = Run([StuckGuard(sensitivity)], clock=clock)
    for tool, args, result, error, seconds in steps:
        clock.advance(seconds)
        try:
            found.append(run.step(tool, args, result, error=error) and "nudge")
        except LoopDetected:
            return [*found, "stop"]
    return found


def assert_agrees_with_the_model(steps):
    model = stuck_model.Signals()
    signals = [model.of(*step) for step in steps]
    for sensitivity in SENSITIVITIES:
        expected = list(stuck_model.verdicts(signals, WEIGHTS, sensitivity))
        end = expected.index("stop") + 1 if "stop" in expected else None
        assert native(steps, sensitivity) == expected[:end]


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
        Step, few(tools), varied(few(values)), results, few(st.booleans()), st.sampled_from([1] * 30 + [60])
    )
    return draw(st.lists(step, min_size=8, max_size=30))


@settings(max_examples=200)
@given(runs())
@example([Step("bash", {}, "", True)] * 4 + [Step("bash", "", "ok", True)] + [Step("bash", {}, "", True)] * 3)
def test_agrees_with_the_model_on_random_runs(steps):
    assert_agrees_with_the_model(steps)


@pytest.mark.parametrize("name", [*field_cases.HEALTHY, *field_cases.STUCK])
def test_agrees_with_the_model_on_field_cases(name):
    make = field_cases.healthy if name in field_cases.HEALTHY else field_cases.stuck
    for seed in range(8):
        assert_agrees_with_the_model(make(name, seed)[: 6 if name == "middle_line_changes" else 100])


def repeat(run, times, tool="probe"):
    return [
        run.step(tool, {"query": "secret plans"}, "No results for the secret plans") for _ in range(times)
    ]


def test_the_nudge_says_what_is_repeated_and_the_stop_cites_its_steps():
    run = Run()
    first, second, nudge, fourth = repeat(run, 4)
    assert first is second is fourth is None
    assert (nudge.kind, nudge.guard) == ("repeating", "StuckGuard")
    assert "same call to 'probe'" in nudge.text
    assert nudge.evidence == [(1, 1.0), (2, 1.0), (3, 1.0)]
    with pytest.raises(LoopDetected, match=r"steps 1, 2, 3, 4, 5; identical.*sensitivity='medium'") as caught:
        repeat(run, 1)
    stop = caught.value
    assert (stop.guard, stop.code, stop.limit) == ("StuckGuard", "stuck_repeating", 1)
    assert stop.observed >= 1 and "secret" not in str(stop) + nudge.text


def test_a_stop_for_changed_requests_says_how_alike_they_were():
    run = Run()
    with pytest.raises(LoopDetected, match="% alike") as caught:
        for word in field_cases.WORDS:
            run.step("search", f"cheap flights to Lisbon {word}", "No results found.")
    assert caught.value.code == "stuck_same_result"
    assert all(0.5 < similarity < 1 for _, similarity in caught.value.evidence)


def test_edits_that_keep_failing_in_new_ways_are_stopped():
    run = Run()
    with pytest.raises(LoopDetected) as caught:
        for word in field_cases.WORDS:
            run.step("edit", f"import os and sys and {word}", f"undefined name {word[::-1]}", error=True)
    assert caught.value.code == "stuck_failing"


def test_an_agent_that_takes_the_hint_goes_on_and_is_warned_afresh():
    run = Run()
    for tool in ("probe", "poke", "prod"):
        assert any(repeat(run, 4, tool))
        for word in field_cases.WORDS:
            assert run.step("read", word, f"all about the {word} {tool}") is None


@pytest.mark.parametrize("sensitivity", ["low", "medium", "high", 0.1, 10])
def test_a_nudge_always_comes_first(sensitivity):
    verdicts = native([Step("search", "a", "No results found.")] * 50, sensitivity)
    assert [verdict for verdict in verdicts if verdict] == ["nudge", "stop"]


def test_presets_are_in_order():
    steps = [Step("ask", word, "I am afraid that I do not know.") for word in field_cases.WORDS]
    assert len(native(steps, "low")) > len(native(steps, "medium")) > len(native(steps, "high"))


def test_a_failure_without_text_is_a_result():
    assert native([Step("connect", "db", None, error=True)] * 10, "medium")[-1] == "stop"


def test_resume_forgets_the_loop():
    run = Run()
    with pytest.raises(LoopDetected):
        repeat(run, 10)
    run.resume()
    assert repeat(run, 2) == [None, None]


def test_a_change_in_the_middle_of_megabytes_is_progress():
    run, half = Run(), "the same old text\n" * 100_000
    assert not any(run.step("report", None, f"{half}{word}{half}") for word in field_cases.WORDS[:12])


@pytest.mark.parametrize("key", ["command", "cmd"])
@pytest.mark.parametrize(
    "others", [{}, {"timeout": 60}, {"run_in_background": False, "description": "Look at the code"}]
)
def test_other_arguments_do_not_hide_that_a_command_only_reads(key, others):
    steps = []
    for number in range(10):
        steps.append(Step("bash", {key: "make test", **others}, "FAILED test_login: expected 200, got 500"))
        steps.append(Step("bash", {key: f"cat part_{number}.py", **others}, f"def part_{number}(): ..."))
    assert native(steps, 1.0)[8:] == ["stop"]
    assert_agrees_with_the_model(steps)
