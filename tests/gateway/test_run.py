"""A command under `stepguard run`: its signals, terminal and exit status, and Python below the gateway."""

import os
import select
import shlex
import signal
import subprocess
import sys
import zipapp
from decimal import Decimal
from pathlib import Path

import pytest

from stepguard.cli import main
from stepguard.cli._in_process import is_python
from stepguard.gateway.launch.server import Server
from stepguard.stores import read_budgets
from stepguard.transports._providers import PROVIDERS, is_custom_host
from tests.support.gateways import chat, gateway
from tests.support.launching import RUN
from tests.support.model_server import Reply

pytest.importorskip("aiohttp")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a shell")

ASK = """
import json, os, sys, urllib.request
def ask(base=os.environ["OPENAI_BASE_URL"]):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1000}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"{base}/chat/completions", json.dumps(body).encode(), headers)
    urllib.request.urlopen(request).read()
"""
ECHO_SIGNALS = """
import os, signal
names = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH, signal.SIGUSR1]
signal.pthread_sigmask(signal.SIG_BLOCK, names)
print(os.getpid(), flush=True)
while (number := signal.sigwait(names)) != signal.SIGUSR1:
    print(number.name, flush=True)
"""
STORED = {"type": "BudgetGuard", "max_cost_usd": 0.05, "store": "sqlite:///b.db", "key": "team"}


def python(source):
    return [sys.executable, "-c", source]


@pytest.fixture
def dear(server):
    """Each call costs a cent."""
    server.default = Reply(output_tokens=1000)
    return server


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("agent.py", "def broken(:", True),
        ("agent", "print('hi')", True),
        ("agent", "#!/usr/bin/env python3\n", True),
        ("agent", "#!/usr/bin/env -S uv run --script\n", True),
        ("agent", "#!/bin/sh\n'''exec' /a/python \"$0\" \"$@\"\n' '''\n", True),
        ("agent", "#!/bin/sh\nclaude\n", False),
        ("agent", "#!/usr/bin/env node\nconsole.log(1)\n", False),
        ("agent.js", "const a = 1;", False),
        ("agent", "\x7fELF\0", False),
    ],
)
def test_a_file_is_python_by_its_name_its_first_line_or_its_syntax(name, content, expected, run):
    assert is_python(str(run.write(name, content))) is expected


def test_a_folder_or_a_zip_is_python_if_it_has_a_main_module(run):
    folder = run.write("codex/notes.txt", "").parent
    assert not is_python(str(folder))
    run.write("codex/__main__.py", "")
    zipapp.create_archive(folder, run.folder / "packed")
    assert is_python(str(folder)) and is_python(str(run.folder / "packed"))


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        (["sh", "-c", "exit 7"], 7, "0 model calls. The command made no call through the gateway"),
        (["sh", "-c", "kill -KILL $$"], -signal.SIGKILL, "0 model calls"),
        (["sh", "-c", "kill -INT $$"], -signal.SIGINT, "0 model calls"),
        (["./bare"], 9, "0 model calls"),
        (["no-such-command"], 127, "there is no command 'no-such-command'"),
        (["bare"], 127, "write ./bare"),
        (["./agent.js"], 126, "Permission denied"),
    ],
)
def test_the_exit_status_is_the_commands(command, status, text, run):
    run.write("bare", "exit 9", 0o755)
    run.write("agent.js", "const a = 1;")
    done = run("--", *command)
    assert (done.returncode, text in done.stderr, "Traceback" in done.stderr) == (status, True, False), done


def test_without_the_extra_nothing_starts(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert main(["run", "--", "touch", "started"]) == 2
    assert 'pip install "aiohttp>=' in capsys.readouterr().err
    assert not os.listdir()


def test_a_detour_is_refused_under_a_budget_and_told_without_one(run):
    program = run.write("claude", "#!/bin/sh\necho started", 0o755)
    run.env["CLAUDE_CODE_USE_BEDROCK"] = "1"
    refused, told = run("--budget", 5, "--", program), run("--", program)
    assert (refused.returncode, refused.stdout, told.returncode, told.stdout) == (2, "", 0, "started\n")
    assert all("CLAUDE_CODE_USE_BEDROCK" in done.stderr for done in (refused, told))


def test_each_signal_arrives_once_whether_it_is_sent_to_us_or_to_the_group(run):
    with run.start("--", *python(ECHO_SIGNALS)) as process:
        process.stdout.readline()
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            os.kill(process.pid, number)
            assert process.stdout.readline() == f"{number.name}\n"
        os.killpg(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == "SIGTERM\n"
        os.killpg(process.pid, signal.SIGUSR1)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_sigterm_ends_both_and_a_call_in_flight_is_charged(run, server):
    def terminate(_):
        process.terminate()
        return Reply(hang=True)

    server.default = terminate
    with run.start("--budget", 1, "--", *python(f"{ASK}\nask()")) as process:
        assert "$0.01" in process.stderr.read()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a signal for a parent's death")
def test_the_command_does_not_outlive_sigkill(run):
    with run.start("--", *python(ECHO_SIGNALS)) as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the command's state from /proc")
def test_a_command_that_stops_again_before_we_have_woken_stays_stopped(run):
    source = """
import os, signal
signal.signal(signal.SIGTSTP, signal.SIG_DFL)
for _ in range(2):
    print(os.getpid(), flush=True)
    signal.raise_signal(signal.SIGTSTP)
"""

    def has_stopped():
        change = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return change.si_code == os.CLD_STOPPED

    # In a session of its own, the group would be orphaned, and would ignore SIGTSTP.
    with run.start("--", *python(source), start_new_session=False, preexec_fn=os.setpgrp) as process:
        try:
            command = int(process.stdout.readline())
            assert has_stopped()
            os.kill(command, signal.SIGCONT)
            process.stdout.readline()
            while "(stopped)" not in Path(f"/proc/{command}/status").read_text():
                os.sched_yield()
            os.kill(process.pid, signal.SIGCONT)
            assert has_stopped()
            os.kill(process.pid, signal.SIGCONT)
            assert process.wait() == 0
        finally:
            process.kill()


class Terminal:
    """An interactive shell, with job control."""

    def __init__(self, run):
        self.master, slave = os.openpty()
        take = "import os; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execvp('bash', ['bash', '--norc'])"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.shell = subprocess.Popen(
            python(take), env=run.env, cwd=run.folder, start_new_session=True, **streams
        )
        os.close(slave)

    def type(self, keys, until):
        os.write(self.master, keys.encode())
        shown = ""
        while until not in shown:
            assert select.select([self.master], [], [], 20)[0], shown
            shown += os.read(self.master, 4096).decode()
        return shown


@pytest.fixture
def terminal(run):
    terminal = Terminal(run)
    yield terminal
    os.close(terminal.master)
    terminal.shell.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="takes its terminal as Linux gives it")
def test_job_control_and_the_windows_size_reach_the_command(run, terminal):
    import fcntl
    import termios

    source = """
import os, select, signal
for number in signal.SIGINT, signal.SIGWINCH:
    signal.signal(number, lambda number, _: os.write(1, f"got {signal.Signals(number).name}\\n".encode()))
line = b"ready"
while line:
    if line == b"suspend\\n":
        os.kill(os.getpid(), signal.SIGSTOP)
    os.write(1, b"read " + line.upper())
    while not select.select([0], [], [], 0.05)[0]:
        pass
    line = os.read(0, 100)
"""
    terminal.type(shlex.join([*RUN, "--", sys.executable, str(run.write("app.py", source))]) + "\n", "READY")
    shown = terminal.type("\x03", "got SIGINT")
    fcntl.ioctl(terminal.master, termios.TIOCSWINSZ, bytes([30, 0, 200, 0, 0, 0, 0, 0]))
    shown += terminal.type("", "got SIGWINCH")
    for keys in "\x1a", "suspend\n":
        shown += terminal.type(keys, "Stopped")
        shown += terminal.type("fg\n", "app.py\r\n" if keys == "\x1a" else "read SUSPEND")
        shown += terminal.type("on\n", "read ON")
    assert (shown.count("got SIGINT"), "stepguard:" in shown) == (1, False)
    terminal.type("\x04", "0 model calls")
    terminal.type("echo status $?\n", "status 0")


def test_a_command_that_ignores_refusals_is_interrupted_through_its_shell(run, monkeypatch):
    impatient = "import stepguard.cli._stop_monitor as w; w.PATIENCE_SECONDS = 0; import stepguard.__main__"
    monkeypatch.setattr("tests.support.launching.RUN", [*python(impatient), "run"])
    run.write("app.py", f"{ASK}\nwhile True:\n    try: ask()\n    except Exception: pass")
    done = run("--budget", 0, "--", "sh", "-c", f"{sys.executable} app.py; true")
    assert (done.returncode, "stopped by BudgetGuard" in done.stderr) == (3, True), done


def test_if_the_gateway_dies_calls_fail(run, server, monkeypatch):
    broken = (
        "import sys, stepguard.cli as c; sys.modules['stepguard.gateway.proxy'] = None; sys.exit(c.main())"
    )
    monkeypatch.setattr("tests.support.launching.RUN", [*python(broken), "run"])
    done = run("--", *python(f"{ASK}\nask()"))
    assert (done.returncode, server.received, "the gateway failed" in done.stderr) == (1, [], True), done


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ([], "while True: ask()"),
        ([], "while True: ask(); ask(sys.argv[1])"),
        ([], "import stepguard\nwith stepguard.get_tracer().trace('t'):\n    while True: ask()"),
        ([], "import stepguard\nwith stepguard.init().trace('t'):\n    while True: ask(); ask(sys.argv[1])"),
        (["--no-children"], "import stepguard; stepguard.init()\nwhile True: ask()"),
        (["--", *RUN], "while True: ask()"),
        (["--", *RUN, "--budget", 1], "while True: ask(); ask(sys.argv[1])"),
    ],
)
def test_a_call_that_passes_a_patch_and_the_gateway_counts_once(options, source, run, dear):
    run.write("stepguard.json", {"version": 1, "trace_file": "trace.jsonl", "guards": [STORED]})
    done = run(*options, "--", *python(ASK + source), f"{dear.url}/v1")
    assert done.returncode == 3, done
    assert Decimal("0.04") <= dear.bill <= Decimal("0.05")
    (status,) = read_budgets(f"sqlite:///{run.folder}/b.db")
    assert status.used["cost_usd"] == pytest.approx(float(dear.bill))
    assert len(run.traced_calls()) == len(dear.requests)


@pytest.mark.parametrize("block", ["if True:", "with stepguard.get_tracer().trace('task'):"])
def test_an_inherited_budget_without_a_store_counts_once(block, run, dear):
    source = f"{ASK}\nimport stepguard\n{block}\n    while True: ask(); ask(sys.argv[1])"
    done = run("--budget", 0.05, "--", *python(source), f"{dear.url}/v1")
    assert f"stepguard: {len(dear.requests)} model calls; ${dear.bill:.4f} of $0.05 spent." in done.stderr
    assert Decimal("0.04") <= dear.bill <= Decimal("0.05")


@pytest.mark.parametrize(
    "source",
    [
        "stepguard.init(budget_usd=0.02)\nwhile True: ask()",
        "stepguard.init(config='smaller.json')\nwhile True: ask()",
        "with stepguard.Run([stepguard.BudgetGuard(max_cost_usd=0.02)]):\n    while True: ask()",
    ],
)
def test_a_childs_smaller_cap_holds(source, run, dear):
    run.write("stepguard.json", {"version": 1, "guards": [STORED]})
    run.write("smaller.json", {"version": 1, "guards": [STORED | {"max_cost_usd": 0.02}]})
    done = run("--", *python(f"{ASK}\nimport stepguard\n{source}"))
    assert (done.returncode, f"${dear.bill:.4f} of $0.05 spent" in done.stderr) == (3, True), done
    assert Decimal("0.015") <= dear.bill <= Decimal("0.02")


def test_after_two_dashes_a_command_on_the_path_beats_a_folder_of_its_name(run):
    run.write("ls/__main__.py", "print('the folder')")
    assert (run("--", "ls").stdout, run("ls").stdout) == ("ls\n", "the folder\n")


@pytest.mark.parametrize("name", ["HTTP_PROXY", "ALL_PROXY"])
def test_a_bad_proxy_is_found_before_the_command_starts(name, run):
    run.env |= {name: "socks5://127.0.0.1:1", "NO_PROXY": "", "no_proxy": ""}
    done = run("--", "echo", "started")
    assert (done.returncode, done.stdout, f"{name} must be" in done.stderr) == (2, "", True), done


def test_the_summary_tells_of_requests_that_no_model_answered(run, server):
    server.script(Reply(status=401), Reply(status=307, headers={"location": server.url}))
    done = run("--", *python(f"{ASK}\nfor _ in 1, 2:\n    try: ask()\n    except OSError: pass"))
    assert "0 model calls. The gateway got 2 requests, which no model answered." in done.stderr
    assert "refused a request (redirect): the provider answered" in done.stderr


def test_the_token_and_the_runs_name_reach_an_upstream_of_ones_own(run, server):
    ours = {"x-stepguard-token": "t", "x-stepguard-run": "job"}
    run("--", *python(ASK.replace("headers = ", f"headers = {ours} | ") + "ask()"))
    assert ours.items() <= server.requests[0].headers.items()
    assert not any(is_custom_host(provider.default) for provider in PROVIDERS)


def test_only_a_command_at_a_terminal_has_its_abandoned_replies_read(monkeypatch):
    for is_terminal, seconds in (True, 120), (False, 0):
        monkeypatch.setattr(os, "isatty", {0: is_terminal}.get)
        with Server() as own:
            assert own._abandoned_seconds == seconds


def test_a_client_on_the_budget_of_the_gateway_that_it_calls_is_refused_for_nothing(run, server):
    run.write("stepguard.json", {"version": 1, "guards": [STORED]})
    run.write("other.json", {"version": 1, "guards": [STORED | {"key": "mine"}]})
    source = f"""{ASK}
import asyncio, aiohttp, httpx
url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {chat(max_tokens=1000)}
async def post():
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return response.headers.get("x-stepguard-error")
print(httpx.post(url, json=body).headers.get("x-stepguard-error"), asyncio.run(post()))
try: ask()
except OSError as error: print(error.headers["x-stepguard-error"])
"""
    run.write("app.py", source)
    with gateway(server.url, run.folder) as team:
        run.env["OPENAI_BASE_URL"] = f"{team.url}/v1"
        for program in ["app.py"], ["--", sys.executable, "app.py"]:
            done = run(*program)
            assert done.stdout.split() == ["held_twice"] * 3, done
        (status,) = read_budgets(f"sqlite:///{run.folder}/b.db")
        assert (server.requests, status.used["cost_usd"], status.held["cost_usd"]) == ([], 0, 0)
        assert run("--config", "other.json", "app.py").stdout == "None None\n"


@pytest.mark.parametrize(("naming", "key"), [([], "run"), (["--key", "team"], "team")])
def test_runs_share_a_budget_that_their_options_keep_in_a_store(naming, key, run, dear):
    store = f"sqlite:///{run.folder / 'b.db'}"
    options = ["--budget", "0.1", "--store", store, "--period", "month", *naming]
    run.write("agent.py", f"{ASK}ask()")
    assert run(*options, "agent.py").returncode == 0
    done = run(*options, "--", *python(f"{ASK}ask()"))
    assert done.stderr == f"stepguard: 1 model call; ${dear.bill:.4f} of $0.10 spent.\n"
    [budget] = read_budgets(store)
    assert (budget.key, budget.period, budget.used["calls"]) == (key, "month", 2)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--budget", "1", "--key", "team"], "give --store too"),
        (["--budget", "1", "--period", "day"], "give --store too"),
        (["--store", "sqlite:///b.db"], "give --budget too"),
        (["--budget", "1", "--store", "sqlite:///notes.txt"], "notes.txt"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused_before_the_command_starts(options, says, run):
    run.write("notes.txt", "This is not a database.\n" * 100)
    done = run(*options, "--", "echo", "started")
    assert (done.returncode, done.stdout) == (2, "") and says in done.stderr
