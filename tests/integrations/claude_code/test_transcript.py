import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import UnknownModelError, register_price
from stepguard.integrations.claude_code._transcript import TranscriptReader
from tests.support.claude_code import USAGE, reply_line


class Reader:
    """Reads as the command does, with a new meter each time."""

    def __init__(self, path, content=b""):
        self.path, self.state, self.notices = path, None, []
        path.write_bytes(content)

    def read(self, more=b""):
        with self.path.open("ab") as file:
            file.write(more.encode() if isinstance(more, str) else more)
        reader = TranscriptReader(json.loads(json.dumps(self.state)))
        spent = reader.read(str(self.path), need_prices=True)
        self.state, self.notices = reader.state, reader.notices
        return sum(each.is_new for each in spent), round(sum(each.cost_usd for each in spent), 9)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path / "session.jsonl")


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 900)), max_size=12), st.lists(st.integers(0, 3000))
)
def test_each_reply_counts_once_at_its_fullest_however_the_file_grows(tmp_path_factory, lines, cuts):
    reader = Reader(tmp_path_factory.mktemp("cut") / "session.jsonl")
    text = "".join(
        reply_line(f"m{n}", usage={"input_tokens": 1000, "output_tokens": out}) for n, out in lines
    )
    edges = [0, *sorted(cuts), len(text) + 3000]
    reads = [reader.read(text[start:end]) for start, end in itertools.pairwise(edges)]
    fullest = dict(sorted(lines))
    assert sum(calls for calls, _ in reads) == len(fullest)
    assert sum(cost for _, cost in reads) == pytest.approx(
        sum(0.003 + out * 15e-6 for out in fullest.values())
    )


def test_what_has_been_read_is_not_read_again(reader):
    reader.read(reply_line("m1") + "{}\n" * 200)
    reader.path.write_bytes(reader.path.read_bytes().replace(b'"m1"', b'"m2"'))
    assert reader.read(reply_line("m3")) == (1, 0.045)


def test_a_rewritten_file_gives_only_its_later_replies(reader):
    lines = [reply_line(f"m{n}", timestamp=f"2026-01-01T00:00:00.{n:03}Z") for n in range(700)]
    assert reader.read("".join(lines[:699]))[0] == 699
    reader.path.write_text("".join(lines[5:]))
    assert reader.read() == (1, 0.045)


def test_a_forked_sub_agent_repeats_its_parent_for_free(reader):
    reader.read(reply_line("m1"))
    folder = reader.path.with_suffix("") / "subagents" / "workflows"
    folder.mkdir(parents=True)
    (folder / "agent-a.jsonl").write_text(reply_line("m1") + reply_line("m2"))
    (folder / "agent-a.meta.json").write_text(reply_line("m3"))
    assert reader.read() == (1, 0.045)


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_bom_line_ends_and_blank_lines_change_nothing(reader, end):
    text = "\ufeff" + reply_line("m1") + "\n" + reply_line("m2")
    assert reader.read(text.replace("\n", end)) == (2, 0.09) and reader.notices == []
    assert reader.read(reply_line("m3").replace("\n", end)) == (1, 0.045)


def test_a_message_with_usage_counts_whatever_its_record_is_called(reader):
    assert reader.read(reply_line("m1", type="Assistant") + reply_line("m2", type=None)) == (2, 0.09)


def test_usage_that_a_tool_returned_is_not_spending(reader):
    lines = [{"type": "user", "toolUseResult": {"usage": USAGE}}, ["usage"], {"type": "assistant"}]
    text = "".join(json.dumps(line) + "\n" for line in lines) + reply_line("e", usage={}, model="<synthetic>")
    assert reader.read(text) == (0, 0) and reader.notices == []


@pytest.mark.parametrize("line", [reply_line("m")[:-9] + "\n", reply_line("m", usage=None)])
def test_what_cannot_be_counted_is_reported(reader, line):
    assert reader.read(line + reply_line("m2")) == (1, 0.045)
    assert "not counted" in reader.notices[0]


def test_a_reply_without_a_price_waits_for_one(reader):
    with pytest.raises(UnknownModelError):
        reader.read(reply_line("m1") + reply_line("m2", model="house-model"))
    register_price("house-model", input_per_mtok=1, output_per_mtok=5)
    assert reader.read() == (2, 0.06)
