import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import FuzzyLoopGuard, LoopDetected, LoopDetectionGuard, Run
from tests.detection.similarity_model import similarity


def reaches(a, b, threshold):
    guard = FuzzyLoopGuard(max_tool_repeats=2, similarity=threshold)
    guard.check("tool", a)
    try:
        guard.check("tool", b)
    except LoopDetected:
        return True
    return False


pieces = st.sampled_from(
    [*"  \n=/&.-\\_aB7é北京กาक।ệ😀\ud800", "word", "a/long/path/to/some/file.py", " pad" * 40]
)
texts = st.lists(pieces, max_size=30).map("".join) | st.text(max_size=200)


@settings(max_examples=150)
@given(texts, texts, texts, texts)
def test_agrees_with_the_model(start, one, other, end):
    a, b = start + one + end, start + other + end
    expected = similarity(a, b)
    assert reaches(a, b, expected)
    assert expected == 1 or not reaches(a, b, expected + 1e-6)


def stops(guard, calls, result="No results found."):
    run = Run([guard], mode="observe")
    for args in calls:
        run.step("tool", args, result)
    return run.would_stop is not None


NAMES = ["user", "order", "cart", "invoice", "stock"]


@pytest.mark.parametrize(
    "calls",
    [
        [f"cat src/app/models/{name}.py" for name in NAMES],
        [{"path": f"src/{name}.py", "encoding": "utf-8", "mode": "text", "follow": True} for name in NAMES],
        [{"query": "every open order that was placed in the last month", "page": page} for page in range(5)],
        [f"GET https://shop.example/api/orders?state=open&sort=date&offset={at}&limit=50" for at in range(5)],
        ["北京今天的天气", "如何学习编程语言", "世界上最高的山峰", "红烧肉的家常做法", "明年春节放假安排"],
    ],
)
def test_other_targets_are_not_similar(calls):
    assert not stops(FuzzyLoopGuard(), calls)
    assert not stops(LoopDetectionGuard(), calls)


@pytest.mark.parametrize(
    "calls",
    [
        [f"python asyncio tutorial {word}" for word in ("", "basics", "guide", "examples", "2031")],
        [{"query": f"Best pizza in New York {word}"} for word in ("", "city", "now", "today", "please")],
        [f"{word}北京今天的天气怎么样" for word in ("", "请问", "查询", "告诉我", "看看")],
        [f"สภาพอากาศกรุงเทพวันนี้{word}" for word in ("", "ครับ", "ค่ะ", "นะ", "หน่อย")],
        [f"погода в Москве сегодня {word}" for word in ("", "утром", "днём", "вечером", "сейчас")],
    ],
)
def test_rewordings_are_similar_in_any_script(calls):
    assert stops(FuzzyLoopGuard(), calls)
    assert stops(LoopDetectionGuard(), calls[:2])


@pytest.mark.parametrize("place", [200, 5000, 9000])
def test_a_change_between_identical_ends_is_decisive(place):
    text = "a long and familiar report " * 400
    assert not reaches(text, text[:place] + "X" + text[place + 1 :], 0.41)
