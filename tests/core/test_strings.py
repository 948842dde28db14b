"""A string is read where Python stores it, and counts as the same text in every layout and on every route."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import FuzzyLoopGuard, LoopDetected, LoopGuard, Run
from stepguard._core import STABLE_ABI, value_hash
from tests.core.test_values import same

# One of each width in which Python stores a string, and a lone surrogate.
LETTERS = ["a", "é", "Ω", "語", "😀", "\ud800"]
texts = st.text(st.sampled_from([*LETTERS, " ", "\0", "7"]), max_size=200)
WRAPPINGS = {"alone": lambda text: text, "in a dict": lambda text: {"content": [text]}}


class Subclass(str):
    """Its text lies apart from its header."""


@given(texts, texts)
def test_two_texts_are_the_same_only_if_they_are_equal(first, second):
    assert same(first, second) == (first == second)
    assert same({"text": first}, {"text": second}) == (first == second)


@given(texts)
def test_the_layout_of_a_string_makes_no_difference(text):
    narrowed = ("😀" + text)[1:]
    assert same(text, narrowed)
    assert same(text, Subclass(text))


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("letter", LETTERS, ids=ascii)
def test_a_change_anywhere_in_a_long_text_counts(letter, wrap):
    text = f"word {letter} " * 1500
    for place in [*range(0, len(text), 331), len(text) - 1]:
        assert not same(wrap(text), wrap(f"{text[:place]}#{text[place + 1 :]}")), place


@pytest.mark.parametrize("letter", LETTERS, ids=ascii)
def test_a_fingerprint_is_still_that_of_the_utf8(letter):
    """Traces and journals store it."""
    xxhash = pytest.importorskip("xxhash")
    text = f"word {letter} " * 100
    assert value_hash(text) == xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


@pytest.mark.parametrize("letter", LETTERS[:-1])
@pytest.mark.parametrize("length", [3, 700, 5000])
def test_replay_stops_a_run_where_it_stopped_live(letter, length, tmp_path, capsys):
    """Replay reads UTF-8. The results differ only in a time, so both sides have to mask the same bytes."""
    from stepguard.cli import main

    page = f"Page {letter}. " * length
    steps = [("open", {"page": letter}, f"{page} took {number + 10} ms") for number in range(40)]
    run = Run()
    with pytest.raises(LoopDetected):
        for step in steps:
            run.step(*step)
    lines = [{"tool": tool, "args": args, "result": result} for tool, args, result in steps]
    (tmp_path / "runs.jsonl").write_text(json.dumps({"id": "a", "steps": lines}) + "\n", "utf-8")
    main(["replay", "--json", str(tmp_path / "runs.jsonl")])
    assert [stop["step"] for stop in json.loads(capsys.readouterr().out)["stops"]] == [run.steps_taken]


@pytest.mark.skipif(STABLE_ABI, reason="the stable ABI has to encode")
@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_step_leaves_no_encoded_copy_on_its_strings(wrap):
    text = "résultat 語 " * 1000
    size = sys.getsizeof(text)
    run = Run([LoopGuard(), FuzzyLoopGuard()])
    run.check("read", wrap(text))
    run.step("read", wrap(text), wrap(text))
    assert sys.getsizeof(text) == size


def test_a_long_string_with_a_lone_surrogate_is_read_whole():
    """Only then is the time in its middle found. The stable ABI has to copy such a string."""
    run, half = Run(), "\ud800 words " * 400
    with pytest.raises(LoopDetected):
        for number in range(10, 25):
            run.step("read", "page", f"{half} took {number} ms {half}")
