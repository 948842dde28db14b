"""Prose is judged alike in every script, and whether or not JSON has escaped it."""

import json
import random

import pytest

from tests.detection.made_up.parts import Step
from tests.detection.playing import play

UNTOUCHED = ({}, None, None)
# The letters of made-up words, the words' length, and what comes between them.
SCRIPTS = {
    "latin": ("etaoinshrdlucmfw", 4, " "),
    "hindi": ("कखगचजटडतदनपबमयरलवसहािीुेो", 4, " "),
    "thai": ("กขคงจชดตทนบปพมยรลวสหอะาิีุเแ", 4, ""),
    "korean": ("가나다라마바사아자하고는을를이의에서니습", 3, " "),
    "japanese": ("あいうかきくしすたてとなにのはまるをん設定", 3, ""),
}


def notes(script, seed, words):
    """Unrelated texts from one vocabulary, in which a few words are far more common than the rest."""
    (letters, length, gap), dice = SCRIPTS[script], random.Random(seed)
    vocabulary = ["".join(dice.choices(letters, k=length)) for _ in range(600)]
    weights = [1 / rank for rank in range(5, 605)]
    return [gap.join(dice.choices(vocabulary, weights, k=words)) for _ in range(100)]


def saving(texts):
    return [Step("save_note", {"text": text}, "Saved.") for text in texts]


@pytest.mark.parametrize("words", [12, 80])
@pytest.mark.parametrize("script", SCRIPTS)
def test_new_notes_on_one_subject_are_no_rewordings(script, words):
    assert [seed for seed in range(10) if play(saving(notes(script, seed, words))).stop] == []


@pytest.mark.parametrize("script", SCRIPTS)
def test_one_note_in_ever_other_words_is_stopped(script):
    gap, dice = SCRIPTS[script][2], random.Random(1)
    note, *fillers = notes(script, 1, 9)[:1] + notes(script, 2, 1)[:6]
    texts = [gap.join([dice.choice(fillers), note, *dice.sample(fillers, 2)]) for _ in range(40)]
    assert play(saving(texts)).stop


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_new_passage_in_a_long_template_is_new_work(script):
    opening, closing = notes(script, 1, 30)[0], notes(script, 2, 150)[0]
    passages = [text[: 10 + number % 7] for number, text in enumerate(notes(script, 3, 8))]
    assert not play(saving(f"{opening} {passage} {closing}" for passage in passages)).stop


@pytest.mark.parametrize("status", ["处理中", "実行中です", "В обработке", "प्रगति में है"])
@pytest.mark.parametrize("is_escaped", [False, True])
def test_a_wait_is_seen_through_escapes(status, is_escaped):
    result = json.dumps({"status": status}, ensure_ascii=is_escaped)
    assert play([Step("get_export", "q3", result, seconds=2)] * 150) == UNTOUCHED


@pytest.mark.parametrize("is_escaped", [False, True])
def test_a_duration_is_seen_through_escapes(is_escaped):
    results = [
        json.dumps({"msg": f"没有找到，耗时 0.{time} 秒"}, ensure_ascii=is_escaped) for time in range(10, 30)
    ]
    assert play([Step("search", "tax", result) for result in results]).stopped_at <= 10


def test_escaped_characters_are_not_taken_for_ids():
    results = [json.dumps({"name": chr(0x4E2A + number) + "市"}) for number in range(40)]
    assert play([Step("draw", None, result) for result in results]) == UNTOUCHED
