"""`stepguard run`: any program under the guards that `init` would set up."""

from __future__ import annotations

import argparse

from stepguard import bootstrap
from stepguard.cli import _in_process
from stepguard.cli._guard_options import add_guard_options, guard_settings
from stepguard.cli._run_summary import say
from stepguard.cli._stop_monitor import STOPPED, StopMonitor

DEFAULT_KEY = "run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | -- COMMAND) [ARGS ...]"
    parser.epilog = (
        "A Python program runs in this process. Any other command is pointed at a local proxy, the gateway. "
        f"The exit status is {STOPPED} if a guard stopped the program, and otherwise the program's."
    )
    add_guard_options(parser, "the program", DEFAULT_KEY)
    parser.add_argument(
        "--no-children", action="store_true", help="Do not guard the program's Python subprocesses."
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="Run a module, as python -m does.")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="The program to run, followed by its arguments."
    )


def run(args: argparse.Namespace) -> int:
    argv = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not argv:
        raise ValueError("name the program to run, as in: stepguard run --budget 5 agent.py")
    is_command = len(argv) < len(args.program) and _in_process.is_on_path(argv[0])
    if is_python := args.is_module or (not is_command and _in_process.is_python(argv[0])):
        _in_process.find(argv[0], args.is_module)

    monitor = StopMonitor()
    setup = bootstrap.Setup(**guard_settings(args), sinks=[monitor], children=not args.no_children)
    if setup.budget is None and any(word.partition("=")[0] == "--budget" for word in argv[1:]):
        say("there is no budget. To set one, put --budget before the program.")
    if setup.budget and args.store is not None:
        # This finds a faulty store before the program starts, and creates the budget for `stepguard budget`.
        _ = setup.budget.state
    if is_python:
        return _in_process.run(argv, args.is_module, setup, monitor)
    from stepguard.cli import _behind_gateway

    return _behind_gateway.run(argv, setup, monitor)
