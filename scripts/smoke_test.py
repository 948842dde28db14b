"""Exercises an installed stepguard with the standard library alone. It works in a temporary folder.

Besides `demo`, `replay` and `run`, it covers what differs between platforms: packaged files, appends, locks,
paths and text encodings. An emulated Python cannot start another, so commands run in this process, and `run`
is left out if EMULATED is set.
"""

import contextlib
import http.server
import io
import json
import os
import platform
import socketserver
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import stepguard
from stepguard import BudgetExceeded, BudgetGuard, JsonlFileSink, LoopDetected, Tracer, default_guards
from stepguard.cli import main
from stepguard.governance import AuditLog, Workspace, verify_audit_log

TRACE = "trace é文.jsonl"
# Its prompts differ, so only the budget can stop it.
AGENT = """
import http.client, json, sys

for number in range(1000):
    request = {"model": "gpt-4o", "max_tokens": 500, "messages": [{"role": "user", "content": str(number)}]}
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("POST", "/v1/chat/completions", json.dumps(request).encode())
    connection.getresponse().read()
"""
USD_PER_OUTPUT_TOKEN = 1e-5


class Model(http.server.BaseHTTPRequestHandler):
    output_tokens = 0

    def do_POST(self):
        limit = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["max_tokens"]
        Model.output_tokens += limit
        choice = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 0, "completion_tokens": limit}
        body = json.dumps({"model": "gpt-4o", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def command(*argv):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(list(argv))
    assert status == 0, f"stepguard {' '.join(argv)} exited with {status}:\n{output.getvalue()}"
    return output.getvalue()


def in_threads(work, times):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(times)))


def demo_stops_four_agents_of_five():
    output = command("demo")
    assert (output.count("STOPPED"), output.count("FINISHED")) == (4, 1), output


def replay_stops_a_traced_loop_where_the_guards_did():
    with (
        Tracer(JsonlFileSink(TRACE), guards=default_guards()) as tracer,
        contextlib.suppress(LoopDetected),
        tracer.trace("agent.run") as span,
    ):
        for _ in range(30):
            with span.span("tool.search", data={"query": "crème brûlée"}) as step:
                step.result = "No results were found."
    (stop,) = json.loads(command("replay", "--json", TRACE))["stops"]
    assert (stop["error"], stop["step"]) == ("LoopDetected", span.run.steps_taken), stop


def run_stops_a_script_at_its_budget():
    Path("agent.py").write_text(AGENT, encoding="utf-8")
    with socketserver.TCPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        argv = ["-m", "stepguard", "run", "--budget", "0.05", "agent.py", str(server.server_address[1])]
        done = subprocess.run([sys.executable, *argv], capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 3 and "stopped by BudgetGuard" in done.stderr, done
    assert 0.04 < Model.output_tokens * USD_PER_OUTPUT_TOKEN <= 0.05, Model.output_tokens


def packaged_files_are_found():
    command("report", TRACE, "--html", "report.html")
    assert "<script" in Path("report.html").read_text(encoding="utf-8")
    assert "stepguard" in command("quickstart")


def threads_share_a_stored_budget_exactly():
    budget = BudgetGuard(max_calls=10, store="sqlite:///budget.db", key="smoke")

    def admitted(_):
        with contextlib.suppress(BudgetExceeded), budget.reserve() as hold:
            hold.settle(tokens=1)
            return True
        return False

    assert sum(in_threads(admitted, 20)) == 10


def threads_keep_an_audit_chain_whole():
    audit = AuditLog("audit.jsonl")
    in_threads(lambda number: audit.append("note", {"number": number}), 20)
    report = verify_audit_log("audit.jsonl", head=audit.head)
    assert report and report.records == 20, report


def a_workspace_keeps_text_as_it_is():
    os.mkdir("workspace")
    workspace = Workspace("workspace")
    for text in ("first\n", "é文\n"):
        workspace.write_file("notes/a.txt", text)
        assert Path("workspace/notes/a.txt").read_bytes() == text.encode()


def a_free_threaded_build_stays_so():
    assert not sysconfig.get_config_var("Py_GIL_DISABLED") or not sys._is_gil_enabled()


CHECKS = (
    demo_stops_four_agents_of_five,
    replay_stops_a_traced_loop_where_the_guards_did,
    packaged_files_are_found,
    threads_share_a_stored_budget_exactly,
    threads_keep_an_audit_chain_whole,
    a_workspace_keeps_text_as_it_is,
    *([] if os.environ.get("EMULATED") else [run_stops_a_script_at_its_budget]),
    a_free_threaded_build_stays_so,
)

if __name__ == "__main__":
    if (Path(stepguard.__file__).parents[2] / "Cargo.toml").exists():
        sys.exit("This stepguard is a checkout's. Install a wheel, and run this with that Python.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        for check in CHECKS:
            check()
        os.chdir(os.pardir)
    python = f"Python {platform.python_version()}{getattr(sys, 'abiflags', '')}"
    print(f"stepguard {stepguard.__version__}, {python}, {platform.machine()}: {len(CHECKS)} checks passed")
