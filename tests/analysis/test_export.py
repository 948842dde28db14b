import csv
import io
import json
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepguard import export_csv, export_json, export_jsonl, summarize_trace
from stepguard.cli import main
from tests.support.traces import Recording, fleet, stepguard, write

EXPORTS = [export_json, export_jsonl, export_csv]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def trace(tmp_path):
    return write(
        tmp_path / "trace.jsonl", *fleet(30), [{"kind": "meta", "name": "watermark", "message": "é"}]
    )


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def from_csv(row):
    """Undoes the export, as docs/export.md says to."""
    as_json = {"v", "ts", "duration_ms", "step", "cost_usd", "usage", "data", "result", "error", "extra"}
    cells = {name: cell.removeprefix("'") for name, cell in row.items() if cell}
    record = {name: json.loads(cell) if name in as_json else cell for name, cell in cells.items()}
    extra = record.pop("extra", {})
    return record | extra


def present(record):
    return {name: value for name, value in record.items() if value is not None}


def test_nothing_is_lost(trace, tmp_path):
    out, expected = tmp_path / "out", records(trace)
    assert export_json(trace, out) == len(expected) and json.loads(out.read_bytes()) == expected
    assert export_jsonl(trace, out) == len(expected) and records(out) == expected
    assert export_csv(trace, out) == len(expected)
    assert [present(from_csv(row)) for row in rows(out)] == [present(record) for record in expected]
    assert sum(float(row["cost_usd"] or 0) for row in rows(out)) == pytest.approx(
        summarize_trace(trace)["cost_usd"]
    )


texts = st.text("=+-@'\"\t\r\n ,;\\a1é", min_size=1, max_size=6)
values = st.recursive(
    texts | st.integers() | st.booleans(), lambda inner: st.dictionaries(texts, inner, max_size=2)
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(name=texts, result=values, other=values)
def test_no_cell_is_a_formula_and_each_can_be_restored(tmp_path, name, result, other):
    record = {"kind": "event", "name": name, "service": name, "result": result, name: other, "extra": other}
    export_csv(write(tmp_path / "t", [record]), tmp_path / "out")
    (row,) = rows(tmp_path / "out")
    assert from_csv(row) == record
    for column, cell in row.items():
        is_number = column == "result" and type(result) is int
        assert is_number or not (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@")))


def test_json_is_strict_and_keeps_what_python_wrote(tmp_path):
    data = {"a": float("nan"), "b": [float("-inf")], "c": 'NaN " Infinity \\', "d": "\ud800", "e": 10**30}
    export_json(write(tmp_path / "t", [{"kind": "event", "name": "x", "data": data}]), tmp_path / "out")
    (record,) = json.loads((tmp_path / "out").read_bytes(), parse_constant=pytest.fail)
    assert record["data"] == data | {"a": "NaN", "b": ["-Infinity"]}


def test_an_empty_trace_gives_valid_files(tmp_path):
    empty, out = write(tmp_path / "t"), tmp_path / "out"
    assert export_json(empty, out) == 0 and json.loads(out.read_bytes()) == []
    assert export_csv(empty, out) == 0 and out.read_text().startswith('"v","service"')


def test_chosen_columns(trace, tmp_path):
    export_csv(trace, tmp_path / "out", ["name", "args_hash"])
    assert [list(row.values()) for row in rows(tmp_path / "out")] == [
        [record["name"], record.get("args_hash", "")] for record in records(trace)
    ]
    for columns in (["nmae"], [], "name", ["name", "name"]):
        with pytest.raises(ValueError, match="columns"):
            export_csv(trace, tmp_path / "out", columns)


@pytest.mark.parametrize("export", EXPORTS)
def test_an_input_is_never_overwritten(trace, tmp_path, export):
    before = trace.read_bytes()
    os.link(trace, tmp_path / "alias")
    for output in (trace, tmp_path / "alias"):
        with pytest.raises(ValueError, match="one of the inputs"):
            export(trace, output)
    assert trace.read_bytes() == before


def test_nor_is_one_that_is_redirected(trace):
    before, command = trace.read_bytes(), [sys.executable, "-m", "stepguard", "export", "--format", "jsonl"]
    with open(trace, "rb") as source, open(trace, "ab") as target:
        assert subprocess.run([*command, "-", "-o", trace], stdin=source).returncode == 2
        assert subprocess.run([*command, trace], stdout=target).returncode == 2
    assert trace.read_bytes() == before


@pytest.mark.parametrize("export", EXPORTS)
def test_a_failed_export_leaves_the_old_output(trace, tmp_path, export):
    out = write(tmp_path / "out", "precious")
    for inputs in ([trace, write(tmp_path / "newer", '{"v": 9}')], write(tmp_path / "newer2", "garbage")):
        with pytest.raises(ValueError):
            export(inputs, out)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        export(trace, tmp_path / "nowhere" / "out")
    assert out.read_text() == "precious\n" and not list(tmp_path.glob(".*"))


def test_damage_is_named_and_the_rest_is_exported(tmp_path):
    trace = write(tmp_path / "t", "torn", Recording().call(cost=-1).end())
    with pytest.warns(UserWarning, match="damaged lines: 2 .*t:1: "):
        assert export_jsonl(trace, tmp_path / "out") == 4
    status, out, err = stepguard("export", trace, "--format", "jsonl")
    assert (status, out.count("\n"), err.count("\n")) == (1, 4, 2)


def test_the_command_takes_the_format_from_the_name(trace, tmp_path):
    assert "Wrote" in stepguard("export", trace, "-o", tmp_path / "out.CSV", "--columns", "name, ts").out
    assert list(rows(tmp_path / "out.CSV")[0]) == ["name", "ts"]
    assert stepguard("export", trace, "-o", tmp_path / "o.jsonl", "--json").json["records"] == len(
        records(trace)
    )
    assert stepguard("export", trace, "--json").json == records(trace)
    assert list(map(json.loads, stepguard("export", trace).out.splitlines())) == records(trace)
    assert stepguard("export", trace, "-o", tmp_path / "out.txt").status == 2
    assert stepguard("export", trace, "--format", "json", "--columns", "name").status == 2


def test_a_terminal_gets_no_control_characters(tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["export", str(write(tmp_path / "t", Recording(1, "a\x1b[2J\rb"))), "--format", "csv"]) == 0
    assert r'"a\x1b[2J\rb"' in terminal.getvalue()


@posix
def test_outputs_are_private_and_links_and_pipes_stay(trace, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    export_jsonl(trace, tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "out").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(["head", "-c", "1", tmp_path / "pipe"], stdout=subprocess.PIPE) as reader:
        with pytest.raises(BrokenPipeError):
            export_json(trace, tmp_path / "pipe")
        assert reader.stdout.read() == b"["
    assert (tmp_path / "pipe").is_fifo()
