"""The `stepguard` command.

Each subcommand is a module here with `configure(parser)` and `run(args) -> int`. Only the one that is
asked for is imported, because a hook starts a new process for every tool call. For the same reason a module
may have `shortcut(arguments) -> int | None`, which is tried before any parser is made.
"""

from __future__ import annotations

import os
import sys

from stepguard import __version__
from stepguard.errors import GuardError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import Any

COMMANDS = {
    "demo": "Watch the guards stop scripted runaway agents. It needs no network or API key.",
    "replay": "Replay recorded runs to see which ones the guards would stop, where and why.",
    "tune": "Find the guard settings that suit your recorded runs, and write them to a config file.",
    "run": "Run any program under a budget and guards, without editing it.",
    "gateway": "Serve an HTTP proxy that guards the model calls of programs in any language.",
    "budget": "Show, pause, change or reset a budget that is shared through SQLite or Redis.",
    "hook": "Guard Claude Code through its hooks.",
    "audit": "Verify that an audit log has not been changed.",
    "summarize": "Print a short summary of recorded runs, with the most common records.",
    "report": "Report the stops, costs and latencies of recorded runs.",
    "incident": "Explain why a guard stopped a recorded run, or would have stopped it.",
    "eval": "Check assertions about recorded runs, and exit with status 1 if any fails.",
    "export": "Convert recorded runs to trace records in JSON, JSON Lines or CSV.",
    "doctor": "Check the installation, the configuration and the SDKs that are installed.",
    "quickstart": "Print a small guarded program to start from.",
    "mcp": "Serve recorded runs and budgets to an MCP client, read-only.",
}


def main(argv: list[str] | None = None) -> int:
    """Runs one subcommand. Bad input is one line on stderr and exit status 2."""
    argv = sys.argv[1:] if argv is None else argv
    name = argv[0] if argv else ""
    if name not in COMMANDS:
        parser = _overview()
        parser.parse_args(argv)
        parser.print_help()
        return 0
    try:
        if name == "run":
            # Standard output is the program's, to encode, replace or close.
            return _run(name, argv[1:])
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="backslashreplace")
        status = _run(name, argv[1:])
        print(end="", flush=True)  # Unlike `sys.stdout.flush()`, this works if `sys.stdout` is None.
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. Python flushes again at exit, so redirect that to
        # the null device.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError, ImportError, GuardError) as problem:
        from stepguard.cli._terminal import safe

        print(f"stepguard {name}: {safe(problem)}", file=sys.stderr)
        return 2
    return status


def _run(name: str, arguments: list[str]) -> int:
    command = __import__(f"{__name__}.{name}", fromlist=["run"])
    status: int | None = command.shortcut(arguments) if hasattr(command, "shortcut") else None
    if status is not None:
        return status
    parser = _parser(f"stepguard {name}", COMMANDS[name])
    command.configure(parser)
    return int(command.run(parser.parse_args(arguments)))


def _parser(program: str, description: str) -> argparse.ArgumentParser:
    import argparse

    class Parser(argparse.ArgumentParser):
        """Rejects abbreviated options, whose meaning could change when a flag is added."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(allow_abbrev=False, **settings)

    return Parser(prog=program, description=description)


def _overview() -> argparse.ArgumentParser:
    parser = _parser("stepguard", "Stops LLM agents that run away.")
    parser.add_argument("--version", action="version", version=f"stepguard {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
