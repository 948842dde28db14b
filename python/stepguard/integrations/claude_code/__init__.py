"""Guards for Claude Code: `stepguard hook claude-code`, and the same as Claude Agent SDK callbacks.

The command starts anew for every event, so the modules that it loads import as little as they can.
"""

from __future__ import annotations

__all__ = ["ClaudeAgentHooks"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard.integrations.claude_code._sdk import ClaudeAgentHooks
else:

    def __getattr__(name):
        if name in __all__:
            return getattr(__import__(f"{__name__}._sdk", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
