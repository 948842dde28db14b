"""The step path from Python, beside agentguard47 on the same inputs."""

import hashlib
import os
import pickle
import random
import statistics
import subprocess
import sys
import time

import agentguard
import pytest

import stepguard
from benches.conftest import timed
from benches.recorded import files, load, steps_of
from stepguard import BudgetGuard, FuzzyLoopGuard, LoopGuard, Run, TimeoutGuard, default_guards
from stepguard._core import loop_nudges

CALLS = 20_000
WORDS = [
    hashlib.sha1(bytes(n)).hexdigest()[: 3 + n % 7].translate(str.maketrans("0123456789", "ghijklmnop"))
    for n in range(3000)
]


def sentence(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def varied_calls():
    """Varied calls with three-key arguments. A tool comes back every 7 calls, so no guard trips."""
    rng = random.Random(1)
    return [
        (f"tool_{n % 7}", {"query": sentence(rng, 4), "page": n, "exact": n % 2 == 0}) for n in range(CALLS)
    ]


def checking(guard):
    calls = varied_calls()

    def work():
        for tool, args in calls:
            guard.check(tool, args)

    return work


def test_loop_guard(compare):
    ours, peer = checking(LoopGuard()), checking(agentguard.LoopGuard())
    compare("`LoopGuard.check`, three-key dict", ours, peer, calls=CALLS, target=25, rounds=15)


def test_fuzzy_loop_guard(compare):
    ours, peer = checking(FuzzyLoopGuard()), checking(agentguard.FuzzyLoopGuard())
    compare("`FuzzyLoopGuard.check`", ours, peer, calls=CALLS, target=10, rounds=15)


def test_consume(compare):
    amounts = [(n % 900, n % 97 / 1e5) for n in range(CALLS)]

    def consuming(library):
        guard = library.BudgetGuard(max_tokens=10**15, max_cost_usd=10**6)

        def work():
            for tokens, cost in amounts:
                guard.consume(tokens=tokens, calls=1, cost_usd=cost)

        return work

    compare(
        "`BudgetGuard.consume`",
        consuming(stepguard),
        consuming(agentguard),
        calls=CALLS,
        target=15,
        rounds=15,
    )


def test_other_checks(compare):
    def timing(library):
        guard = library.TimeoutGuard(10**6)
        guard.start()
        return lambda: [guard.check() for _ in range(CALLS)]

    def limiting(library):
        def work():
            guard = library.RateLimitGuard(10**6)
            for _ in range(CALLS):
                guard.check()

        return work

    def retrying(library):
        guard, tools = library.RetryGuard(10**9), [f"tool_{n % 7}" for n in range(CALLS)]
        return lambda: [guard.check(tool) for tool in tools]

    for name, make in {"TimeoutGuard": timing, "RateLimitGuard": limiting, "RetryGuard": retrying}.items():
        compare(f"`{name}.check`", make(stepguard), make(agentguard), calls=CALLS, target=1)


@pytest.fixture(scope="module")
def recorded(corpus):
    return [steps_of(run) for run in corpus]


def fresh_runs(count):
    """In observe mode a run does all the work of every step, also after the point where it would stop."""
    guards = [*default_guards(), BudgetGuard(max_tokens=10**15), TimeoutGuard(10**6)]
    return (Run(guards, mode="observe") for _ in range(count))


def test_default_stack(compare, recorded):
    """Making each run's guards is timed too, on both sides."""

    def ours():
        for run, steps in zip(fresh_runs(len(recorded)), recorded, strict=True):
            for tool, args, result, error in steps:
                run.step(tool, args, result, error=error, tokens=100)

    budget = agentguard.BudgetGuard(max_tokens=10**15)

    def peer():
        for steps in recorded:
            # Limits that are never reached, so that the peer pays for no exception.
            loop = agentguard.LoopGuard(6, 6)
            fuzzy = agentguard.FuzzyLoopGuard(max_tool_repeats=11, max_alternations=6, window=10)
            timeout = agentguard.TimeoutGuard(10**6)
            timeout.start()
            for tool, args, _, _ in steps:
                try:
                    loop.check(tool, args)
                except agentguard.LoopDetected:
                    loop.reset()
                fuzzy.check(tool, args)
                budget.consume(tokens=100)
                timeout.check()

    name = "`Run.step`, default guards + budget + timeout, mean over the corpus"
    compare(name, ours, peer, calls=sum(map(len, recorded)), target=20)


def percentiles(recorded, begin_run):
    """Each step is timed alone, less the cost of reading the clock; its time is the median of five passes.

    Every pass has new strings, as a live agent does. Unlike a live agent's, they are not in the CPU's caches.
    """
    now, saved, passes = time.perf_counter_ns, pickle.dumps(recorded), []
    for _ in range(5):
        passes.append(times := [])
        for steps in pickle.loads(saved):
            take = begin_run()
            times += [take(now, *step) for step in steps]
    reading = statistics.median(-now() + now() for _ in range(10_000))
    cuts = statistics.quantiles(
        [statistics.median(step) - reading for step in zip(*passes, strict=True)], n=100
    )
    return [round(cuts[percent - 1]) for percent in (50, 90, 99)]


def timed_steps():
    (run,) = fresh_runs(1)

    def take(now, tool, args, result, error):
        start = now()
        run.step(tool, args, result, error=error, tokens=100)
        return now() - start

    return take


def timed_hashes():
    """`LoopGuard.check` does nothing with a value but hash it."""
    guard = LoopGuard(1000, 1000)

    def take(now, tool, args, result, _error):
        both = (args, result)
        start = now()
        guard.check(tool, both)
        return now() - start

    return take


@pytest.mark.parametrize(("name", "folder", "aim"), [("older", "", 1000), ("recent", "recent", 2000)])
def test_step_percentiles(figure, corpus, name, folder, aim):
    if not files(folder := files()[0].parent / folder):
        pytest.skip(f"there are no runs in {folder}")
    runs = [steps_of(run) for run in load(folder)]
    whole, floor = percentiles(runs, timed_steps), percentiles(runs, timed_hashes)
    verdict = f"p90 < {aim}, {'met' if whole[1] < aim else 'MISSED'}"
    figure(f"A step of the {name} runs: p50, p90, p99", ", ".join(map(str, whole)), "ns", target=verdict)
    figure("Only hashing its arguments and its result", ", ".join(map(str, floor)), "ns")


def test_an_empty_native_call(benchmark, figure):
    run = Run([])
    benchmark.pedantic(lambda: [loop_nudges(run) for _ in range(CALLS)], rounds=15)
    figure("The floor: a native call that only reads a count", benchmark.stats["median"] / CALLS * 1e9, "ns")


def test_the_loop_over_the_corpus(figure, recorded):
    """The corpus is larger than the caches, so the loop itself waits for memory, on both sides."""
    run = Run([])

    def work():
        for steps in recorded:
            for _tool, _args, _result, _error in steps:
                loop_nudges(run)

    each = statistics.median(timed(work) for _ in range(7)) / sum(map(len, recorded))
    figure("The same call, in the loop over the corpus", each * 1e9, "ns")


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_run_is_flat(compare, figure):
    """A young run and an old one take turns, since the machine's own speed drifts over a million steps."""
    rng = random.Random(2)
    pool = [sentence(rng, 30) for _ in range(1000)]

    def thousand_steps(run):
        steps = [(sentence(rng, 4), f"{sentence(rng, 2)} {text}") for text in pool]
        return lambda: [run.step("search", args, result, tokens=100) for args, result in steps]

    old, young = fresh_runs(2)
    thousand_steps(young)()
    thousand_steps(old)()
    before = resident_bytes()
    for _ in range(999):
        thousand_steps(old)()
    gained = resident_bytes() - before
    assert (old.steps_taken, old.would_stop) == (10**6, None)
    late, early = ([thousand_steps(run) for _ in range(7)] for run in (old, young))
    turns = (lambda: late.pop()()), (lambda: early.pop()())
    compare("A step after 10⁶ steps", *turns, calls=1000, target="flat", peer_name="after 10³")
    figure("Memory gained between them", gained / 1000, "KB", target="flat")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_size_of_a_live_run(figure):
    program = (
        "from benches.test_core import *\n"
        "rng, before = random.Random(3), resident_bytes()\n"
        "runs = [Run(mode='observe') for _ in range(2000)]\n"
        "[run.step('search', sentence(rng, 9), sentence(rng, 40)) for run in runs for _ in range(60)]\n"
        "print((resident_bytes() - before) / len(runs) / 1000)"
    )
    size = float(subprocess.check_output([sys.executable, "-c", program]))
    figure("A live run with the default guards", size, "KB", target="< 32")


@pytest.mark.parametrize(
    ("kind", "word"), [("ASCII", "result "), ("French", "résultat "), ("Japanese", "結果です ")]
)
def test_a_huge_result(compare, kind, word):
    # New strings for every round, since Python keeps both a string's hash and its UTF-8.
    def texts():
        return [f"{n}{word * (10**7 // len(word))}" for n in range(7)]

    run, ours, hashed = Run(mode="observe"), texts(), texts()
    mine, theirs = iter(ours), iter(hashed)
    name = f"A step with a result of 10 million {kind} characters"
    compare(
        name,
        lambda: run.step("read", None, next(mine)),
        lambda: hash(next(theirs)),
        target=1,
        peer_name="`hash()`",
    )


def test_import(figure):
    """Timed inside a new interpreter, up to having the guards in hand."""

    def importing(package):
        program = (
            "import time; start = time.perf_counter()\n"
            f"from {package} import BudgetGuard, LoopGuard\n"
            "print(time.perf_counter() - start)"
        )
        return float(subprocess.check_output([sys.executable, "-c", program]))

    times = [(importing("stepguard"), importing("agentguard")) for _ in range(9)]
    ours, peer = (statistics.median(side) * 1e3 for side in zip(*times, strict=True))
    verdict = "met" if peer / ours >= 5 else "MISSED"
    figure(
        "Import", f"{ours:.3g} ms; agentguard47 {peer:.3g} ms; {peer / ours:.3g}x", target=f"5x, {verdict}"
    )
