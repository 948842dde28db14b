"""Any value is accepted; different values stay different, and cosmetic differences do not count."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import types
import uuid

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import (
    FuzzyLoopGuard,
    LoopDetected,
    LoopDetectionGuard,
    LoopGuard,
    ProgressGuard,
    RetryGuard,
    Run,
    StuckGuard,
)


def same(first, second):
    guard = LoopGuard(2, 2)
    guard.check("tool", first)
    try:
        guard.check("tool", second)
    except LoopDetected:
        return True
    return False


@dataclasses.dataclass
class Point:
    x: int


class Query(pydantic.BaseModel):
    text: str


class Plain:
    def __init__(self, value):
        self.value = value


class Hostile:
    def __repr__(self):
        raise RuntimeError("no repr")

    def __getattr__(self, name):
        raise RuntimeError("no attributes")

    def __reduce_ex__(self, protocol):
        raise RuntimeError("no pickle")


def cycle(value):
    items = [value]
    items.append({"again": items})
    return items


def nested(value, depth=100_000):
    for _ in range(depth):
        value = [value]
    return value


def doubling(value):
    for _ in range(200):
        value = [value, value]
    return value


MAKERS = {
    "cycle": cycle,
    "deep": nested,
    "doubling": doubling,
    "mixed keys": lambda n: {1: "a", "b": n, None: 2, (3, 4): 5},
    "bytes": lambda n: b"\xff\x00" + bytes([n]),
    "bytearray": lambda n: bytearray([n]),
    "memoryview": lambda n: memoryview(bytes([n])),
    "uuid": lambda n: uuid.UUID(int=n),
    "dataclass": Point,
    "pydantic": lambda n: Query(text=str(n)),
    "plain object": Plain,
    "surrogate": lambda n: "a" + chr(0xD800 + n),
    "middle of 10 MB": lambda n: "x" * 5_000_000 + str(n) + "x" * 5_000_000,
    "huge int": lambda n: 10**5000 + n,
    "set": lambda n: {n, "a"},
    "decimal": decimal.Decimal,
    "date": lambda n: datetime.date(2026, 1, n),
    "path": lambda n: pathlib.Path(f"file{n}"),
    "enum": enum.Enum("Colour", "RED GREEN"),
    "deque": lambda n: collections.deque([n]),
    "mapping": lambda n: types.MappingProxyType({"a": n}),
    "exception": lambda n: ValueError(n),
    "middle of an array": lambda n: numpy.array([0] * 2000 + [n] + [0] * 2000),
    "nan": lambda n: [float("nan"), n],
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_equal_values_repeat_and_different_ones_do_not(make):
    assert same(make(1), make(1))
    assert not same(make(1), make(2))


@pytest.mark.parametrize("make", [*MAKERS.values(), lambda n: Hostile()], ids=[*MAKERS, "hostile"])
def test_no_value_crashes_a_guard_or_bloats_its_message(make):
    value = make(1)
    others = [FuzzyLoopGuard(), LoopDetectionGuard(5, 4), ProgressGuard(), StuckGuard(), RetryGuard()]
    run = Run([LoopGuard(2), *others])
    run.step("t" * 10_000, value, value)
    with pytest.raises(LoopDetected) as stop:
        run.step("t" * 10_000, value, value)
    assert len(str(stop.value)) < 300


@pytest.mark.parametrize(
    ("first", "second"),
    [({"a": 1, "b": 2}, {"b": 2, "a": 1}), (1, 1.0), ({"n": [2**70]}, {"n": [2.0**70]}), (0.0, -0.0)],
)
def test_cosmetic_differences(first, second):
    assert same(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, "1"),
        (1, True),
        (None, "None"),
        ("a", b"a"),
        ([], {}),
        ([1, 2], [2, 1]),
        (["ab", "c"], ["a", "bc"]),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}),
        ({1: 0}, {"1": 0}),
        (2**53 + 1, float(2**53)),
        (Point(1), {"x": 1}),
    ],
)
def test_real_differences(first, second):
    assert not same(first, second)


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "a", "0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(JSON, JSON)
def test_fingerprints_agree_with_canonical_json(first, second):
    assert same(first, second) == (json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True))


def test_a_fresh_datetime_is_no_progress():
    run = Run()
    with pytest.raises(LoopDetected):
        for second in range(30):
            now = datetime.datetime(2026, 1, 1, 9, 30, second, 7919 * second + 1)
            run.step("check_order", 7, {"status": "the order was not found", "checked": now})


def test_a_generator_is_not_consumed():
    items = iter([1, 2])
    Run().step("tool", {"items": items}, items)
    assert list(items) == [1, 2]


def test_a_dict_that_changes_while_it_is_read():
    args = {}

    class Meddler:
        def __reduce_ex__(self, protocol):
            args.clear()
            raise TypeError

    args.update(a=Meddler(), b=1, c=2)
    assert LoopGuard().check("tool", args) is None
    assert args == {}


@pytest.mark.parametrize(
    ("query", "reworded"),
    [
        ("東京の今日の天気予報を調べる", "東京の今日の天気予報を調べて"),
        ("ค้นหานโยบายการคืนเงินของบริษัท", "ค้นหานโยบายการคืนเงินของบริษัทนี้"),
        ("найти правила возврата денег компании", "найти правила возврата денег этой компании"),
    ],
)
def test_rewording_is_seen_in_any_script(query, reworded):
    guard = FuzzyLoopGuard(max_tool_repeats=2)
    guard.check("search", query)
    guard.check("search", "北海道で一番高い山はどこ")
    with pytest.raises(LoopDetected):
        guard.check("search", reworded)
