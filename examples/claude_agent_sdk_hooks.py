"""Guards a Claude Agent SDK query against loops, and caps it at 50 cents.

Needs ANTHROPIC_API_KEY, and `pip install '.[claude-agent-sdk]'` in a clone of stepguard. The agent can only
read files.
"""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from stepguard import BudgetGuard
from stepguard.integrations.claude_code import ClaudeAgentHooks


async def main() -> None:
    guard = ClaudeAgentHooks(budget_guard=BudgetGuard(max_cost_usd=0.50, wrap_up_at_pct=0.8))
    options = ClaudeAgentOptions(model="claude-haiku-4-5", tools=["Read", "Glob"], hooks=guard.hooks)
    async with ClaudeSDKClient(options) as client:
        await client.query("Say in one sentence what the project in this folder does.")
        async for message in client.receive_response():
            if isinstance(message, ResultMessage):
                stop = guard.stopped(message)
                print(f"Stopped by {stop.guard}: {stop}" if stop else message.result)


asyncio.run(main())
