"""The work on which `maturin build --pgo` profiles the native module.

Code that this never reaches is compiled for size, so it visits every path whose speed matters. Its runs
are made up, and are not those of the benchmarks. From the checkout: python -m scripts.wheels.train
"""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import stepguard
from stepguard import BudgetGuard, GuardError, JsonlFileSink, Run, TimeoutGuard, Tracer, default_guards
from stepguard._core import Model, Usage
from stepguard.cli import main
from stepguard.governance import AuditLog, verify_audit_log
from stepguard.testing import CapturingSink
from stepguard.transports._patches import HTTP
from tests.detection import made_up

SEEDS = range(10)
MODELS = ("gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash")
# Nothing is sent there: the address only tells the meter which API the bytes are of.
URL = "https://api.openai.com/v1/chat/completions"


def take_steps(runs):
    guards = [*default_guards(), BudgetGuard(max_tokens=10**15), TimeoutGuard(10**6)]
    for steps in runs * 10:
        run = Run(guards, mode="observe")
        for tool, args, result, error, *_ in steps:
            run.check(tool, args)
            run.step(tool, args, result, error=error, tokens=100)


def call_guards(steps):
    detectors = [stepguard.FuzzyLoopGuard(), stepguard.LoopDetectionGuard(), stepguard.ProgressGuard()]
    exact = stepguard.LoopGuard()
    for tool, args, result, *_ in steps:
        for guard in detectors:
            with contextlib.suppress(GuardError):
                guard.check(tool, args, result)
        with contextlib.suppress(GuardError):
            exact.check(tool, args)


def price_calls(steps):
    budget = BudgetGuard(max_cost_usd=10**6)
    for tokens, step in enumerate(steps, 1):
        name = MODELS[tokens % len(MODELS)]
        size = len(str(step.result))
        with budget.reserve(cost_usd=Model.require(name).quote(size)[0]) as hold:
            usage = Usage.parse({"prompt_tokens": size, "completion_tokens": tokens})
            hold.settle(cost_usd=usage.cost(name))
        budget.consume(tokens=tokens, calls=1, cost_usd=stepguard.estimate_cost(name, size, tokens))


def meter_conversation(steps):
    """Takes each request and reply through the meter, as a client's hook does."""
    messages = [{"role": "user", "content": "Do the task."}]
    for number, (tool, args, result, *_) in enumerate(steps):
        body = json.dumps({"model": MODELS[0], "messages": messages}).encode()
        call_id, function = f"call_{number}", {"name": tool, "arguments": json.dumps(args)}
        said = {
            "role": "assistant",
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        }
        reply = {
            "choices": [{"index": 0, "message": said, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": len(body) // 4, "completion_tokens": 80},
        }
        call = HTTP.meter.request("POST", URL, {}.get, body)
        call.begin(body)
        call.edit(body)
        call.respond(200, {}.get)
        call.feed(json.dumps(reply).encode())
        call.feed(None)
        call.close()
        messages += [said, {"role": "tool", "tool_call_id": call_id, "content": str(result)}]


def meter_calls(runs):
    budget = BudgetGuard(max_cost_usd=10**6)
    stepguard.patch_http(Tracer(guards=[budget, *default_guards()]))
    try:
        for steps in runs:
            with contextlib.suppress(GuardError):
                meter_conversation(steps)
    finally:
        stepguard.unpatch_http()
    assert budget.state.calls_used > len(runs)


def trace(runs, sink):
    with Tracer(sink, guards=default_guards()) as tracer:
        for steps in runs:
            with contextlib.suppress(GuardError), tracer.trace("agent.run") as span:
                for tool, args, result, *_ in steps:
                    span.event("reasoning", data={"thought": f"Next, {tool}."})
                    span.cost.add(MODELS[0], input_tokens=900, output_tokens=80)
                    with span.span(f"tool.{tool}", data=args) as step:
                        step.result = result


def train(folder):
    runs = list(made_up.typical_runs(SEEDS))
    steps = [step for steps in runs for step in steps]
    take_steps(runs)
    call_guards(steps)
    price_calls(steps)
    meter_calls(runs)
    trace(runs, CapturingSink())
    trace(runs, JsonlFileSink(traces := folder / "trace.jsonl"))
    for command in (["report"], ["report", "--html", folder / "report.html"], ["replay"]):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main([*map(str, command), str(traces)]) == 0
    audit = AuditLog(folder / "audit.jsonl")
    for step in steps[:300]:
        audit.append("call", step._asdict())
    assert verify_audit_log(folder / "audit.jsonl")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        train(Path(folder))
