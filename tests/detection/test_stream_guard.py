import copy
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import LoopDetected, StreamGuard
from tests.detection.field_cases import Maker

SENTENCE = "I apologise for the confusion; let me check that file once more. "


def verdict(chunks, guard=None):
    """The stop's message and the span of the chunk that raised it."""
    guard, start = guard or StreamGuard(), 0
    for chunk in chunks:
        try:
            guard.feed(chunk)
        except LoopDetected as stop:
            return str(stop), range(start, start + len(chunk))
        start += len(chunk)
    return None, None


def chunked(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


CHANTS = {
    "sentence": SENTENCE * 12,
    "after prose": Maker(1).page(500) + SENTENCE * 12,
    "few words": "I am sorry. " * 70,
    "one word": "the " * 9000,
    "long passage": Maker(2).page(200) * 10,
    "passage that repeats itself": (SENTENCE * 3 + "Here it is. " + SENTENCE * 2 + "Or not. ") * 10,
    "uneven spacing": "".join(SENTENCE + "\n" * (i % 5) for i in range(12)),
    "no spaces": "对不起，我再检查一次这个文件。" * 40,
    "surrogates": "try it again \ud83d " * 60,
    "table row without end": "| pending | unknown |\n" * 2000,
    "one mark without end": "!" * 130_000,
    "white space without end": '{"a": 1' + " \n" * 65_000,
}
HEALTHY = {
    "prose": Maker(3).page(2000),
    "chorus": (SENTENCE * 4).join(Maker(seed).page(3) for seed in range(20)),
    "table": "| id | state | owner |\n|---|---|---|\n"
    + "".join(f"| {i} | open | nobody |\n" for i in range(3000)),
    "identical rows": "| not available | not available | unknown |\n" * 300,
    "rule lines": "=" * 50_000 + "\n" + "-+" * 30_000 + "─┼" * 30_000,
    "padding": " " * 100_000 + "." * 50_000 + "0" * 50_000 + "A" * 50_000 + "\n" * 50_000,
    "markup padding": "&nbsp;" * 1000 + "<td></td>" * 1000 + "null, " * 1000,
    "LaTeX and HTML rows": "unknown & pending & missing \\\\\n" * 90 + "<td>not available yet</td>" * 90,
    "zeros": "[0.0, 0.0, 0.0],\n" * 5000,
    "common prefix": "".join(f"- {'/very/long/shared/folder' * 8}/file_{i}.txt\n" for i in range(1000)),
}


@pytest.mark.parametrize("name", CHANTS)
def test_a_chant_is_stopped_at_one_place_however_it_is_chunked(name):
    message, place = verdict(CHANTS[name])
    assert message is not None
    for size in (7, 100, 10**6):
        other, span = verdict(chunked(CHANTS[name], size))
        assert other == message and place[0] in span


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("size", [3, 10**6])
def test_repetitive_layout_passes(name, size):
    assert verdict(chunked(HEALTHY[name], size)) == (None, None)


def ends_in_a_chant(text, repeats, least):
    """The naive rule: some passage fills the end of the text often enough and far enough."""
    text = "".join(text.split())
    tails = ((period, text[-max(period * repeats, least) :]) for period in range(1, len(text) // repeats + 1))
    return len(text) >= least and any(tail[period:] == tail[:-period] for period, tail in tails)


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(0, 12))
def test_stops_only_what_the_naive_rule_stops_and_soon_after_it(seed, max_repeats, rounds):
    rng = random.Random(seed)
    passage = "quickly " + Maker(seed).prose(rng.randint(1, 12))
    text = Maker(seed + 1).prose(rng.randint(0, 30)) + passage * rounds
    _, place = verdict(text, StreamGuard(max_repeats, min_chars=64))
    if place is None:
        assert not ends_in_a_chant(text[:-64], max_repeats, 64)
    else:
        assert ends_in_a_chant(text[: place.stop], max_repeats, 64)


def test_the_stop_names_its_setting_and_quotes_nothing():
    with pytest.raises(LoopDetected, match="max_repeats=10") as caught:
        StreamGuard(max_repeats=10).feed(SENTENCE * 50)
    stop = caught.value
    assert (stop.guard, stop.code, stop.limit, stop.observed) == ("StreamGuard", "repeated_passage", 10, 10)
    assert "apologise" not in str(stop)


def test_copies_and_reset_start_afresh():
    guard = StreamGuard(3, min_chars=40)
    assert verdict([SENTENCE * 5], guard)[0] and verdict([SENTENCE], guard)[0]
    copies = [guard.for_run(), copy.deepcopy(guard), pickle.loads(pickle.dumps(guard))]
    guard.reset()
    for fresh in (guard, *copies):
        fresh.feed(SENTENCE)
        assert fresh.settings == {"max_repeats": 3, "min_chars": 40}
        assert repr(fresh) == "StreamGuard(max_repeats=3, min_chars=40)"


@pytest.mark.parametrize("setting", [{"max_repeats": 1}, {"min_chars": -5}, {"max_repeats": 2**40}])
def test_impossible_settings_name_themselves(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        StreamGuard(**setting)


def test_only_text_can_be_fed():
    with pytest.raises(TypeError, match="str"):
        StreamGuard().feed(b"bytes")
