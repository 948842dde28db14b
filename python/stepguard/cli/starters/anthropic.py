"""Caps what Anthropic calls may cost, and stops tool loops.

Needs `pip install anthropic` and ANTHROPIC_API_KEY.
Afterwards: stepguard report traces.jsonl
"""

from anthropic import Anthropic

from stepguard import BudgetGuard, GuardError, JsonlFileSink, Tracer, default_guards, patch_anthropic

guards = [*default_guards(), BudgetGuard(max_cost_usd=5)]
tracer = Tracer(JsonlFileSink("traces.jsonl"), service="my-agent", guards=guards)
patch_anthropic(tracer)

client = Anthropic()
try:
    with tracer.trace("answer question"):  # Open one trace for each task.
        reply = client.messages.create(
            model="claude-haiku-4-5",
            max_tokens=500,
            messages=[{"role": "user", "content": "Name three uses of a circuit breaker."}],
        )
        print(reply.content[0].text)
except GuardError as stop:
    print(f"Stopped: {stop}")
finally:
    tracer.close()
