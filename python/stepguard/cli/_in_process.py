"""Runs a Python program in this process, as `python` would, with its HTTP clients patched."""

from __future__ import annotations

import _thread
import atexit
import builtins
import contextlib
import importlib.util
import io
import os
import pkgutil
import re
import runpy
import shutil
import sys
import types
import warnings

from stepguard import _termination, bootstrap
from stepguard.cli._run_summary import summarize
from stepguard.cli._stop_monitor import STOPPED, StopMonitor
from stepguard.errors import GuardError
from stepguard.transports._patches import charge_unread_jobs

_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz")
# Installers write the second form where the interpreter's path is too long for the first.
_PYTHON_SHEBANG = re.compile(rb"#!.*(python|pypy|\b(uv|pipx|hatch|pdm) +run\b)|#!/bin/sh\n'''exec' ")


def is_on_path(program: str) -> bool:
    """Whether this is a bare word, with no Python suffix, that a shell would find."""
    is_bare = not os.path.dirname(program) and not program.lower().endswith(_SUFFIXES)
    return is_bare and shutil.which(program) is not None


def is_python(program: str) -> bool:
    """Whether this names something for the interpreter to run, and not a command."""
    if program.lower().endswith(_SUFFIXES):
        return True
    if not os.path.exists(program):
        return False
    if not os.path.isfile(program) and not os.path.isdir(program):
        return True  # A pipe, which can be read only once.
    if (importer := pkgutil.get_importer(program)) is not None:
        return importer.find_spec("__main__") is not None
    if not os.access(program, os.R_OK):
        return False
    with open(program, "rb") as file:
        head = file.read(1024)
        if head.startswith(b"#!"):
            return _PYTHON_SHEBANG.match(head) is not None
        if b"\0" in head:
            return head.startswith(importlib.util.MAGIC_NUMBER)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(head + file.read(), program, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
    return True


def find(program: str, is_module: bool) -> None:
    """Puts the program's folder on `sys.path`, as Python would. Raises if there is no such program."""
    if not is_module and not os.path.exists(program):
        raise ValueError(f"there is no file {program!r}; name a Python script, or a module after -m")
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(program)))
    if is_module and importlib.util.find_spec(program.partition(".")[0]) is None:
        raise ValueError(f"there is no module {program!r}")


def run(argv: list[str], is_module: bool, setup: bootstrap.Setup, monitor: StopMonitor) -> int:
    # This raises KeyboardInterrupt, which passes through `except Exception` and lets the program clean up.
    monitor.interrupt = _thread.interrupt_main
    # Threads and exit handlers outlive the script's last line, so the patches are never taken off.
    bootstrap.apply_permanently(setup)
    sys.argv = argv

    process, status = os.getpid(), 0

    def report(ended_calls: int = 0, ending: str = "") -> None:
        summarize(
            monitor, setup.guards, "Only calls that Python makes over HTTP are seen", ended_calls, ending
        )

    _termination.install(report)

    @atexit.register
    def finish() -> None:
        if os.getpid() != process:
            return
        charge_unread_jobs()
        setup.close_trace()
        report()
        if monitor.stop and status != STOPPED:
            # The stop came in a thread or a child, after the exit status was given.
            with contextlib.suppress(OSError, ValueError):
                print(end="", flush=True)
            os._exit(STOPPED)

    status = _execute(argv[0], is_module, monitor)
    if monitor.stop:
        status = STOPPED
    return status


def _execute(program: str, is_module: bool, monitor: StopMonitor) -> int:
    """Runs the program as Python would, and gives its exit status."""
    try:
        _run_as_main(program, is_module)
    except GuardError as stop:
        monitor.note(stop.guard or type(stop).__name__, stop)
    except SystemExit as leaving:
        if isinstance(leaving.code, int | None):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _run_as_main(program: str, is_module: bool) -> None:
    """Runs the program as `__main__`.

    runpy's public functions would restore the old `__main__` while the program's threads still use it.
    """
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    run_module = vars(runpy)["_run_module_as_main"]  # What `python -m` calls.
    if is_module:
        run_module(program)
    elif pkgutil.get_importer(program) is not None:
        # A folder or a zip file.
        sys.path[0] = os.path.abspath(program)
        run_module("__main__", alter_argv=False)
    else:
        path = main.__file__ = os.path.abspath(program)
        with io.open_code(path) as file:
            code = pkgutil.read_code(file)
            if code is None:
                file.seek(0)
                code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
