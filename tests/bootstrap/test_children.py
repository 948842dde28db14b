"""The set-up of `init` and `stepguard run` in child processes."""

import json
import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

import stepguard
from stepguard import _children
from tests.bootstrap.test_run_command import ASK, run
from tests.support.model_server import Reply

linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a subprocess needs a store")
IS_GUARDED = "import sys, http.client; print('stepguard' in sys.modules)"


def python(source, interpreter=sys.executable, **options):
    command = [interpreter, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@linux
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_run_caps_a_pool_and_reports_its_workers_stop(server, method):
    server.default = Reply(output_tokens=1000)
    source = f"""
        import multiprocessing
        def task(_):
            try:
                exec({ASK!r} + "ask()", {{}})
            except Exception:
                pass
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(task, range(12), 1)
    """
    done = run(source, "--budget", "0.05")
    assert done.returncode == 3, done.stderr
    assert 0.04 <= server.bill <= 0.05
    spending, stop = done.stderr.splitlines()
    assert spending == f"stepguard: {len(server.requests)} model calls; ${server.bill:.4f} of $0.05 spent."
    assert stop.startswith("stepguard: stopped by BudgetGuard: ")


@linux
def test_a_grandchild_elsewhere_has_the_budget_prices_and_trace(server):
    model = {"model": "filed", "input_per_mtok": 0, "output_per_mtok": 10}
    Path("prices.json").write_text(json.dumps({"version": 1, "models": [model]}))
    Path("stepguard.json").write_text('{"prices": "prices.json"}')
    Path("elsewhere").mkdir()
    server.default = Reply(output_tokens=1000)
    stepguard.init(budget_usd=1, trace_file="trace.jsonl", service="family")
    stepguard.register_price("house", 0, 20)
    grandchild = ASK + "ask('filed'); ask('house')"
    python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {grandchild!r}])", cwd="elsewhere")
    assert stepguard.get_budget_guard().state.cost_used == pytest.approx(0.03)
    records = [json.loads(line) for line in Path("trace.jsonl").read_text().splitlines()]
    calls = {(record["service"], record["model"]) for record in records if record.get("model")}
    assert calls == {("family", "filed"), ("family", "house")}


@linux
def test_a_childs_own_init_adds_to_the_budget_and_never_lifts_it(server):
    server.default = Reply(output_tokens=1000)
    stepguard.init(budget_usd=0.05)
    source = f"""
        import stepguard
        stepguard.init(budget_usd=100, children=False)
        exec({ASK!r})
        ask()
        print(stepguard.get_budget_guard().state.calls_used)
        stepguard.shutdown()
        try:
            for _ in range(9):
                ask()
        except stepguard.BudgetExceeded:
            print(stepguard.get_budget_guard().max_cost_usd)
    """
    assert python(source).split() == ["1", "0.05"]
    assert 0.04 <= server.bill <= 0.05


def test_a_child_has_the_guards_even_if_their_file_has_gone():
    policy = {"type": "ToolPolicy", "tool": "poll", "guards": [{"type": "LoopGuard", "max_repeats": 4}]}
    Path("stepguard.json").write_text(json.dumps({"guards": [policy], "profile": "coding-agent"}))
    tracer = stepguard.init(budget_usd=1)
    Path("stepguard.json").unlink()
    assert python("import stepguard; print(stepguard.get_tracer().guards)") == repr(tracer.guards)


def test_a_stores_password_stays_out_of_the_environment():
    pytest.importorskip("redis")
    # Nothing connects to a store before its guard is used.
    guard = {"type": "BudgetGuard", "max_calls": 1, "store": "redis://:hunter2@127.0.0.1:1", "key": "k"}
    Path("stepguard.json").write_text(json.dumps({"guards": [guard, {"type": "LoopGuard"}]}))
    stepguard.init(budget_usd=1)
    packed = _children.binascii.a2b_base64(os.environ[_children.VARIABLE])
    assert b"hunter2" not in _children.zlib.decompress(packed)
    assert "hunter2" in python("import stepguard; print(stepguard.get_tracer().guards[1].store)")


def test_a_child_is_as_ever_until_it_imports_a_client():
    look = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.path)"
    before = python(look)
    stepguard.init(budget_usd=1)
    assert python(look) == before


@pytest.mark.parametrize(
    "module", ["http.client", "urllib.request", "urllib3", "httpx", "stepguard.sinks.http"]
)
def test_any_client_has_the_child_guarded(module):
    pytest.importorskip(module)
    stepguard.init(budget_usd=1)
    assert python(f"import sys, {module}; print(len(sys.modules['stepguard.bootstrap']._permanent))") == "1"


def test_another_sitecustomize_still_runs(monkeypatch, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import http.client; MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    stepguard.init(budget_usd=1)
    source = "import sys; print(sys.modules['sitecustomize'].MARK, 'stepguard' in sys.modules)"
    assert python(source) == "theirs True"


def test_an_interpreter_without_stepguard_is_unharmed(monkeypatch, tmp_path):
    venv.create(tmp_path / "bare", symlinks=os.name == "posix")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    stepguard.init(budget_usd=1)
    assert (
        python(IS_GUARDED, tmp_path / "bare" / ("bin/python" if os.name == "posix" else "Scripts/python"))
        == "False"
    )


@pytest.mark.parametrize("path", [None, "", "a", f"a{os.pathsep}"])
def test_shutdown_restores_the_environment(monkeypatch, path):
    monkeypatch.delenv("PYTHONPATH", raising=False) if path is None else monkeypatch.setenv(
        "PYTHONPATH", path
    )
    before = dict(os.environ)
    stepguard.init(budget_usd=1)
    assert dict(os.environ) != before
    stepguard.shutdown()
    stepguard.register_price("house", 1, 1)
    assert dict(os.environ) == before


@pytest.mark.parametrize("option", ["children", "auto_patch"])
def test_children_can_be_left_alone(option):
    before = dict(os.environ)
    stepguard.init(budget_usd=1, **{option: False})
    assert dict(os.environ) == before


@pytest.mark.parametrize(("options", "guarded"), [([], "True\n"), (["--no-children"], "False\n")])
def test_run_can_leave_children_alone(options, guarded):
    done = run(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IS_GUARDED!r}])", *options)
    assert (done.returncode, done.stdout) == (0, guarded)


def test_a_child_that_comes_after_its_parents_end_is_refused(server):
    source = "import json, os, stepguard; stepguard.init(budget_usd=1); print(json.dumps(dict(os.environ)))"
    late = ASK + "try: ask()\nexcept Exception as error: print(type(error).__name__, error)"
    said = python(late, env=json.loads(python(source)))
    assert said.startswith("StoreError") and "store=" in said
    assert not server.requests


@linux
def test_the_children_of_a_fork_that_has_outlived_its_parent_share_the_budget():
    source = """
        import os, subprocess, sys, time, stepguard
        stepguard.init(budget_usd=1)
        parent = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == parent:
            time.sleep(0.01)
        spend = "import stepguard; stepguard.get_budget_guard().consume(cost_usd=0.25)"
        subprocess.run([sys.executable, "-c", spend])
        print(stepguard.get_budget_guard().state.cost_used)
    """
    assert python(source) == "0.25"


@linux
def test_a_child_with_a_path_of_its_own_is_guarded(server):
    start, path = subprocess.Popen.__init__, str(Path(stepguard.__file__).parents[1])
    stepguard.init(budget_usd=1)
    python(ASK + "ask()", env={**os.environ, "PYTHONPATH": path})
    assert stepguard.get_budget_guard().state.calls_used == 1
    stepguard.shutdown()
    assert subprocess.Popen.__init__ is start
