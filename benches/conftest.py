"""What the benchmarks share: side-by-side timing, the corpus, and the table printed at the end."""

import gc
import statistics
import time

import pytest

from benches import recorded

ROWS = pytest.StashKey[list]()


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def timed(work):
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@pytest.fixture
def figure(request):
    """Adds a row to the table."""

    def report(name, value, unit="", *, target=None):
        shown = f"{value:,.4g}" if isinstance(value, float) and value < 1e4 else value
        shown = f"{value:,.0f}" if isinstance(shown, int | float) else shown
        request.config.stash.setdefault(ROWS, []).append((name, f"{shown} {unit}".strip(), target or ""))

    return report


@pytest.fixture
def compare(figure):
    """Times two callables in turns, so that a noisy neighbour slows both, and reports their medians."""

    def report(name, ours, peer, *, calls=1, target=None, peer_name="agentguard47", rounds=7):
        times = [(timed(ours), timed(peer)) for _ in range(rounds)]
        mine, theirs = (statistics.median(side) / calls for side in zip(*times, strict=True))
        ratio = theirs / mine
        if isinstance(target, int | float):
            target = f"{target:.3g}x, {'met' if ratio >= target else 'MISSED'}"
        figure(name, f"{duration(mine)}; {peer_name} {duration(theirs)}; {ratio:.3g}x", target=target)
        return ratio

    return report


@pytest.fixture(scope="session")
def corpus():
    """Recorded runs, from the folder that STEPGUARD_CORPUS names."""
    if not recorded.files():
        pytest.skip("set STEPGUARD_CORPUS to a folder of recorded runs (*.jsonl.gz)")
    return recorded.load()


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("figures")
        terminalreporter.line("| What | Measured | Target |\n|---|---|---|")
        for row in rows:
            terminalreporter.line("| " + " | ".join(row) + " |")
