"""`stepguard report` as a whole process, beside agentguard47's, and the memory that it takes."""

import json
import os
import subprocess
import sys

import agentguard
import pytest

from tests.support.traces import NOON, fleet, write

MILLION = 1_000_000
# A child's peak includes what its parent held when it forked, so each is started by a small process.
LAUNCHER = """
import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2]
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(usage.ru_utime, usage.ru_stime, peak, file=sys.stderr)
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="peak memory is read with wait4")


class Command:
    def __init__(self, *arguments):
        self.arguments = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", *map(str, arguments)]

    def __call__(self):
        done = subprocess.run(self.arguments, capture_output=True, check=True)
        self.user, system, peak = map(float, done.stderr.split()[-3:])
        self.seconds, self.megabytes = self.user + system, peak / 1e6
        self.result = json.loads(done.stdout)
        return self

    def __str__(self):
        return f"{self.seconds:.2f} s of CPU, {self.megabytes:,.0f} MB"

    def against(self, other):
        """The kernel's share grows faster once a file no longer fits in its cache."""
        return (
            f"{self.seconds / other.seconds:.1f}x the time, {self.user / other.user:.1f}x outside the kernel"
        )


def report(*paths):
    return Command("stepguard", "report", "--json", *paths)


@pytest.fixture
def scratch(tmp_path):
    """pytest keeps its folders, and these files are gigabytes."""
    yield tmp_path
    for path in tmp_path.iterdir():
        path.unlink()


def copies(path, text, count, field):
    """Writes `text` over and over, with other values in a field of ids."""
    with open(path, "w", encoding="utf-8") as file:
        for number in range(count):
            file.write(text.replace(f'"{field}": "', f'"{field}": "{number:05x}'))
    return path


def test_a_million_events_of_agentguard47(scratch, compare, figure):
    """Both read the same file: copies of runs that the peer's own tracer wrote."""
    sample = scratch / "sample.jsonl"
    tracer = agentguard.Tracer(sink=agentguard.JsonlFileSink(str(sample)), service="bench", watermark=False)
    for run in range(20):
        with tracer.trace("agent.run") as root:
            for step in range(8):
                with root.span("llm.openai.gpt-4o") as call:
                    usage = {"input_tokens": 900 + step, "output_tokens": 50, "total_tokens": 950 + step}
                    call.event("llm.result", data={"model": "gpt-4o", "usage": usage}, cost_usd=0.003)
                with root.span("tool.search", data={"query": f"question {run} {step}"}) as tool:
                    tool.event("tool.result", data={"result": f"answer {run} {step}"})
    trace = copies(scratch / "million.jsonl", sample.read_text(), 1000, "trace_id")
    ours, peer = report(trace), Command("agentguard", "report", "--json", trace)
    compare("report, a million events", ours, peer, target=20, rounds=3)
    figure("its CPU time and peak memory", f"{ours}; agentguard47 {peer}", target="100 MB")
    assert ours.result["total_events"] == peer.result["total_events"] == MILLION
    assert ours.result["cost_usd"] == pytest.approx(peer.result["estimated_cost_usd"]) == 480
    assert ours.result["runs"] == 20_000


def test_ten_million_events_and_the_page(scratch, figure):
    text = write(scratch / "sample.jsonl", *fleet(300)).read_text()
    lines = text.count("\n")
    count = -(-MILLION // lines)
    trace = copies(scratch / "million.jsonl", text, count, "run_id")
    one = report(trace)()
    page = report(trace, "--html", scratch / "page.html")()
    size = (scratch / "page.html").stat().st_size / 1e6
    ten = report(copies(trace, text, 10 * count, "run_id"))()
    figure("report, a million events of our own", str(one), target="100 MB")
    figure("report, ten million", f"{ten}; {ten.against(one)}", target="linear")
    figure(f"report --html, a million events in {300 * count:,} runs", f"{page}; the page is {size:.0f} MB")
    assert (ten.result["total_events"], ten.result["runs"]) == (10 * count * lines, 3000 * count)
    assert ten.result["cost_usd"] == pytest.approx(10 * one.result["cost_usd"])


def test_every_event_is_another_run_tool_and_model(scratch, figure):
    def scattered(count):
        with open(scratch / "scattered.jsonl", "w", encoding="utf-8") as file:
            file.writelines(
                f'{{"v":1,"kind":"event","run_id":"{n:016x}","name":"tool.t{n}","ts":{NOON + n},"step":1,'
                f'"model":"m{n}","cost_usd":0.001}}\n'
                for n in range(count)
            )
        done = report(file.name)()
        assert (done.result["runs"], done.result["tool_calls"]) == (count, count)
        assert done.result["cost_usd"] == count / 1000
        return done

    one, ten = scattered(MILLION), scattered(10 * MILLION)
    figure("report, a million events, each its own run, tool and model", str(one), target="100 MB")
    figure("the same, ten million", f"{ten}; {ten.against(one)}", target="linear")
