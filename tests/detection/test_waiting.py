"""A wait goes on, up to a bound. A loop that merely takes long does not."""

import itertools

import pytest

from stepguard import StuckGuard, ToolPolicy
from tests.detection.made_up.parts import Step
from tests.detection.playing import play

FAILURE = "FAILED test_total - AssertionError: expected 3, got 4"


def polls(seconds, count=400, answer="running", tool="job_status"):
    return [Step(tool, {"job": 7}, answer, seconds=seconds)] * count


@pytest.mark.parametrize(("seconds", "stopped_at"), [(1, 301), (10, 151), (60, 26), (3600, 9)])
def test_a_wait_may_last_25_minutes_or_300_polls_and_always_8_polls(seconds, stopped_at):
    nudges, at, stop = play(polls(seconds))
    assert (at, stop.code, len(nudges)) == (stopped_at, "stuck_waiting", 1)
    assert min(nudges) > 0.6 * at


def test_the_stop_of_a_wait_says_how_long_it_was_and_how_to_allow_it():
    nudges, _, stop = play(polls(60))
    assert "waited for 25 min and 25 turns" in str(stop) and "ToolPolicy('job_status', poll=True)" in str(
        stop
    )
    assert "waited on 'job_status' for 17 min" in nudges[18].text
    assert play(polls(60), [StuckGuard(), ToolPolicy("job_status", poll=True)]) == ({}, None, None)


def test_the_bound_follows_the_sensitivity():
    assert play(polls(60), [StuckGuard(0.5)]).stopped_at == 51


def test_any_progress_begins_the_wait_afresh():
    steps = [step for done in range(5) for step in polls(60, 15, f"running part {done + 1} of 5")]
    assert play(steps) == ({}, None, None)


def test_polls_with_no_time_between_them_get_less_room():
    assert 20 < play(polls(0)).stopped_at <= 30


@pytest.mark.parametrize(
    "answer",
    [
        "Not ready yet",
        {"state": "IN_PROGRESS", "error": None},
        '{"done": false}',
        {"name": "export", "isReady": False},
        {"running": True},
        "(no new output)",
        "正在导出，请稍候",
        "まだ終わっていません",
        "Задача выполняется",
        "Traitement en cours",
        "작업 처리 중",
    ],
)
def test_the_answer_alone_can_show_a_wait(answer):
    assert play(polls(5, 29, answer, "ask")) == ({}, None, None)


@pytest.mark.parametrize(
    "answer",
    [
        {"status": "in_progress"},
        {"status": "not ready"},
        {"done": False},
        '{"id": "export-2031-q3", "done": false}',
        {"code": 0, "status": "running"},
        {"errcode": 0, "data": {"status": "处理中"}},
    ],
)
def test_a_value_that_says_little_else_is_a_clear_sign(answer):
    assert play(polls(2, 400, answer, "ask")).stopped_at == 301


def test_a_word_in_passing_is_a_weak_sign():
    assert play(polls(2, 400, "Ask the team working from the new office", "ask")).stopped_at == 46


def test_an_id_from_an_earlier_action_shows_a_wait_in_any_language():
    start = Step("anza", {"kazi": "ripoti"}, "Kazi K4821 imepokelewa.")
    check = Step("uliza", {"kazi": "K4821"}, "Inaendelea.", seconds=5)
    assert play([start, *[check] * 100]) == ({}, None, None)
    assert play([check] * 100).stopped_at <= 10


def test_asking_after_starting_something_is_presumed_to_be_a_shorter_wait():
    start, check = Step("oven_on", {"degrees": 200}, "Accepted."), Step("oven", None, "Heating", seconds=5)
    assert play([start, *[check] * 100]).stopped_at == 47
    assert play([Step("edit", {"degrees": 200}, "Accepted."), *[check] * 100]).stopped_at <= 11


@pytest.mark.parametrize(
    "answer",
    [
        '{"status": "failed", "pending": 0}',
        "Cancelled while running step 2",
        "任务已取消",
        "done",
        {"id": 7, "state": "finished"},
    ],
)
def test_polling_a_job_that_has_ended_is_a_loop(answer):
    assert play([Step("submit", "report", "Accepted as J4821"), *polls(5, 50, answer)]).stopped_at <= 11


@pytest.mark.parametrize("gaps", [[59], [60], [900], [5, 5, 5, 61], [86_400]])
def test_slowness_excuses_nothing(gaps):
    steps = [Step("bash", "make test", FAILURE, True, seconds) for seconds in gaps * 20]
    assert play(steps).stopped_at <= 10


def test_retries_that_back_off_go_on_and_are_bounded_too():
    gaps = itertools.chain([1, 2, 4, 8, 16, 32], itertools.repeat(60, 100))
    _, at, stop = play([Step("fetch", "rates", "HTTP 429", True, seconds) for seconds in gaps])
    assert (at, stop.code) == (31, "stuck_waiting")


@pytest.mark.parametrize(
    ("answer", "error", "rounds"),
    [
        ("503", False, range(40, 60)),
        ("Connection refused", True, range(20, 30)),
        ("syntax error", True, range(10)),
    ],
)
def test_sleeping_between_checks_helps_unless_the_check_is_broken(answer, error, rounds):
    steps = [Step("bash", "sleep 30", "", seconds=31), Step("bash", "./probe", answer, error)] * 100
    assert play(steps).stopped_at // 2 in rounds


@pytest.mark.parametrize("slept", ["", None])
def test_a_poll_with_sleeps_between_is_bounded_unless_either_tool_may_poll(slept):
    steps = [Step("job_status", 7, "running"), Step("sleep", 30, slept, seconds=30)] * 100
    assert play(steps).stop.code == "stuck_waiting"
    for tool in ("job_status", "sleep"):
        assert play(steps, [StuckGuard(), ToolPolicy(tool, poll=True)]).stop is None


def test_each_job_has_a_wait_of_its_own():
    assert not play(
        [Step("job_status", f"job-{job}", "running", seconds=30) for job in range(30) for _ in range(8)]
    ).stop


def test_new_work_that_reports_no_result_ends_a_wait():
    work = [Step("process", f"part_{part}.csv", None, seconds=20) for part in range(200)]
    assert not play([*polls(5, 3), *work, *polls(5, 20)]).stop


def test_a_repeated_call_without_a_result_excuses_nothing():
    assert play([Step("ls", ".", "a.py"), Step("notify", "x", None)] * 20).stop.code == "stuck_repeating"


def test_a_job_that_has_ended_may_be_polled_along_with_one_that_has_not():
    jobs = {1: "done", 2: "running"}
    assert not play(
        [Step("job_status", *job, seconds=5, turn=turn) for turn in range(100) for job in jobs.items()]
    ).stop


def test_a_clean_working_tree_is_no_work_under_way():
    assert play([Step("bash", "git status", "nothing to commit, working tree clean")] * 10).stop
