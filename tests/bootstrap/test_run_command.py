"""`stepguard run`, on programs that know nothing of stepguard."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from stepguard.cli import main
from stepguard.cli._stop_monitor import PATIENCE_SECONDS, StopMonitor
from tests.support.model_server import Reply

ASK = """
import openai
client = openai.OpenAI()
def ask(model="gpt-4o"):
    client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}], max_tokens=1000)
"""


def run(source, *options, args=(), preamble=""):
    Path("agent.py").write_text(preamble + textwrap.dedent(source))
    command = [sys.executable, "-m", "stepguard", "run", *options, *(args or ["agent.py"])]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


@pytest.fixture
def dear(server):
    """Each call costs a cent."""
    server.default = Reply(output_tokens=1000)
    return server


def test_the_budget_stops_the_program_with_a_message(dear):
    done = run("while True: ask()", "--budget", "0.05", "--trace-file", "trace.jsonl", preamble=ASK)
    assert done.returncode == 3
    assert 0.04 <= dear.bill <= 0.05
    spending, stop = done.stderr.splitlines()
    assert spending == f"stepguard: {len(dear.requests)} model calls; ${dear.bill:.4f} of $0.05 spent."
    assert stop.startswith("stepguard: stopped by BudgetGuard: ")
    assert "guard.stop" in [json.loads(line)["name"] for line in Path("trace.jsonl").read_text().splitlines()]


def test_a_program_that_catches_stops_and_has_its_own_init_is_still_capped(dear):
    source = """
        import stepguard
        stepguard.init(budget_usd=100)
        for attempt in range(20):
            if attempt == 2:
                assert stepguard.get_budget_guard().state.calls_used == 2
                stepguard.shutdown()
            try:
                ask()
            except Exception:
                pass
        print(stepguard.get_budget_guard().max_cost_usd)
    """
    done = run(source, "--budget", "0.05", preamble=ASK)
    assert (done.returncode, done.stdout) == (3, "0.05\n"), done.stderr
    assert 0.04 <= dear.bill <= 0.05


def test_a_thread_that_outlives_the_script_is_guarded_and_a_caught_refusal_is_reported(dear):
    source = """
        import threading
        def work():
            threading.main_thread().join()
            try:
                ask("house-model")
            except Exception as error:
                print(type(error).__name__, error)
        threading.Thread(target=work).start()
    """
    done = run(source, "--budget", "1", preamble=ASK)
    assert done.stdout.startswith("UnknownModelError"), done.stdout
    assert (done.returncode, dear.requests) == (3, []), done.stderr
    assert "Give it one with --prices FILE." in done.stderr and "reserve" not in done.stderr


def test_the_other_sdks_are_patched_when_they_are_imported(server):
    pytest.importorskip("anthropic"), pytest.importorskip("google.genai")
    source = """
        import sys
        assert not {"openai", "anthropic", "google.genai"} & set(sys.modules)
        from anthropic import Anthropic
        from google import genai
        messages = [{"role": "user", "content": "Hi"}]
        Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages)
        with genai.Client() as client:
            client.models.generate_content(model="gemini-2.5-flash", contents="Hi")
    """
    done = run(source)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "stepguard: 2 model calls."), done.stderr


@pytest.mark.parametrize("program", [["agent.py"], ["-m", "agent"], ["--", "agent.py"]])
def test_the_program_gets_its_arguments_neighbours_and_exit_status(program):
    Path("neighbour.py").write_text("STATUS = 7")
    source = "import sys, neighbour; print(__name__, sys.argv[1:]); sys.exit(neighbour.STATUS)"
    done = run(source, args=[*program, "--budget", "a b", "--", "-h"])
    assert (done.returncode, done.stdout) == (7, "__main__ ['--budget', 'a b', '--', '-h']\n")
    assert "0 model calls. Only calls that Python makes" in done.stderr


@pytest.mark.parametrize("program", [["agent.py"], ["-m", "agent"], ["."]])
def test_the_program_stays_the_main_module_for_its_threads(program):
    source = """
        import os, pickle, threading
        class Job: ...
        def work():
            threading.main_thread().join()
            print(type(pickle.loads(pickle.dumps(Job()))) is Job, os.path.isabs(__file__))
        threading.Thread(target=work).start()
    """
    Path("__main__.py").write_text(textwrap.dedent(source))
    done = run(source, args=program)
    assert (done.returncode, done.stdout) == (0, "True True\n"), done.stderr


@pytest.mark.parametrize(
    ("source", "status", "text"),
    [
        ("raise ValueError('its own fault')", 1, 'agent.py", line 1, in <module>'),
        ("def broken(:", 1, "SyntaxError"),
        ("raise SystemExit('farewell')", 1, "farewell\n"),
        ("raise KeyboardInterrupt", 130, "0 model calls"),
        (
            "import stepguard; raise stepguard.LoopDetected('why\\x1b')",
            3,
            "stopped by LoopDetected: why\\x1b",
        ),
    ],
)
def test_a_program_fails_as_it_would_under_python(source, status, text):
    done = run(source)
    assert done.returncode == status
    assert text in done.stderr
    assert "runpy" not in done.stderr and "cli" not in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name the program"),
        (["absent.py"], "no file 'absent.py'"),
        (["-m", "absent.module"], "no module 'absent.module'"),
        (["--budget", "nan", "agent.py"], "number of dollars"),
        (["--profile", "strict", "agent.py"], "'coding-agent'"),
        (["--config", "absent.json", "agent.py"], "absent.json"),
    ],
)
def test_bad_options_do_not_start_the_program(capsys, monkeypatch, args, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("agent.py").write_text("print('started')")
    assert main(["run", *args]) == 2
    out, err = capsys.readouterr()
    assert (out, message in err) == ("", True)


def test_a_program_that_gets_nothing_but_stops_is_interrupted():
    now, interrupts = 0.0, []
    monitor = StopMonitor(lambda: now)
    monitor.interrupt = lambda: interrupts.append(now)
    stop = {"name": "guard.stop", "data": {"guard": "BudgetGuard", "message": "spent"}}
    limited = {"name": "guard.refusal", "data": {"code": "rate_limit"}}
    call = {"name": "llm.openai", "data": {}, "model": "gpt-4o"}
    for event in (limited, limited, limited, stop, stop, call, stop, stop, stop):
        now += PATIENCE_SECONDS * 0.6
        monitor.emit(event)
    assert (interrupts, monitor.stop) == ([now], "stopped by BudgetGuard: spent")


def test_a_budget_after_the_program_is_the_programs_and_that_is_said():
    done = run("import sys; print(sys.argv[1:])", args=["agent.py", "--budget", "5"])
    assert done.stdout == "['--budget', '5']\n"
    assert "put --budget before the program" in done.stderr


def test_an_option_of_the_program_is_never_taken_for_an_abbreviation():
    done = run("import sys; print(sys.argv[1:])", args=["agent.py", "--p", "3"])
    assert (done.returncode, done.stdout) == (0, "['--p', '3']\n")


@pytest.mark.parametrize("ending", ["sys.stdout.close()", "sys.stdout = None"])
def test_standard_output_is_left_to_the_program(monkeypatch, ending):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:surrogateescape")
    done = run(f"import sys; print(sys.stdout.errors, flush=True); {ending}")
    assert (done.returncode, done.stdout) == (0, "surrogateescape\n")
