"""What `stepguard run` reports, also of a program that sets stepguard up itself."""

import json
from pathlib import Path

import pytest

import stepguard
from stepguard.cli import main
from stepguard.stores import read_budgets
from tests.bootstrap.test_run_command import run
from tests.support.model_server import Reply

AGENT = """
import openai, stepguard
def agent():
    client, messages = openai.OpenAI(), [{"role": "user", "content": "Find the audit"}]
    try:
        for _ in range(12):
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=99)
            messages.append(message := reply.choices[0].message)
            messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Nothing"})
    except stepguard.GuardError:
        pass
"""
OWN_TRACER = "tracer = stepguard.Tracer(stepguard.JsonlFileSink('own.jsonl'))"
PROGRAMS = {
    "init": "stepguard.init(budget_usd=9, trace_file='own.jsonl'); agent()",
    "trace": "with stepguard.init(trace_file='own.jsonl').trace('task'): agent()",
    "after shutdown": "stepguard.init(); stepguard.shutdown(); agent()",
    "same file": "stepguard.init(trace_file='./trace.jsonl'); agent()",
    "patch": f"{OWN_TRACER}; stepguard.patch_openai(tracer); agent()",
    "patch and trace": f"{OWN_TRACER}; stepguard.patch_http(tracer)\nwith tracer.trace('task'): agent()",
    "own trace": f"{OWN_TRACER}\nwith tracer.trace('task'): agent()",
    "own run": "with stepguard.Run(sink=stepguard.JsonlFileSink('own.jsonl')): agent()",
    "child": """
import subprocess, sys
if __name__ == "__main__":
    stepguard.init(trace_file='own.jsonl')
    subprocess.run([sys.executable, "-c", "import agent; agent.stepguard.init(); agent.agent()"])
""",
}
STORED = {
    "type": "BudgetGuard",
    "max_cost_usd": 20,
    "store": "sqlite:///b.db",
    "key": "team",
    "period": "day",
}


@pytest.fixture
def looping(server):
    server.default = Reply(tool_calls=[("search", {"query": "audit"})])
    return server


def configure(path="stepguard.json", **config):
    Path(path).write_text(json.dumps(config))


def calls_and_stops(path):
    records = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return sum("cost_usd" in each and bool(each.get("model")) for each in records), sum(
        each["name"] == "guard.stop" for each in records
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_programs_own_setup_takes_nothing_from_the_summary_trace_or_status(looping, name):
    done = run(PROGRAMS[name], "--budget", "5", "--trace-file", "trace.jsonl", preamble=AGENT)
    assert done.returncode == 3, done.stderr
    spending, stop = done.stderr.splitlines()
    spent = f"${looping.bill:.4f} of $5.00 spent"
    assert spending == f"stepguard: 9 model calls; {spent}; 1 nudge added to the prompts."
    assert 'put {"profile": "default", "guards": [{"type": "ToolPolicy", "tool": "search"' in stop
    assert calls_and_stops("trace.jsonl") == (9, 1)
    if "own.jsonl" in PROGRAMS[name]:
        assert calls_and_stops("own.jsonl") == (9, 1)


@pytest.mark.parametrize(
    "guard", [{"type": "MaxStepsGuard", "max_steps": 3}, {"type": "StuckGuard", "sensitivity": "high"}]
)
def test_the_commands_guards_outlast_the_programs_init(looping, guard):
    configure("other.json", guards=[guard])
    done = run("stepguard.init(); agent()", "--config", "other.json", preamble=AGENT)
    assert done.returncode == 3 and len(looping.requests) < 9, done.stderr


def test_a_stored_budget_that_both_read_is_charged_once(looping):
    configure(profile="default", guards=[STORED])
    run("stepguard.init(); agent()", preamble=AGENT)
    (budget,) = read_budgets("sqlite:///b.db")
    assert budget.used["cost_usd"] == pytest.approx(float(looping.bill))


def test_a_batch_that_the_budget_ends_gives_the_status_of_a_stop(server):
    server.default = Reply(output_tokens=1000)
    source = """
        import openai, stepguard
        def step(task, state):
            messages = [{"role": "user", "content": str(task)}]
            openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages, max_tokens=1000)
            return stepguard.StepOutput("ask", "", is_done=True)
        list(stepguard.GuardedReActAgent(step, tracer=stepguard.init()).run_many(range(30), concurrency=1))
    """
    done = run(source, "--budget", "0.03")
    assert done.returncode == 3 and f"stepguard: {len(server.requests)} model calls" in done.stderr


@pytest.mark.parametrize(("tasks", "status"), [(2, 0), (3, 3)])
def test_so_does_one_that_leaves_tasks_undone_without_a_refusal(tasks, status):
    source = f"""
        from stepguard import BudgetGuard, GuardedReActAgent, StepOutput
        agent = GuardedReActAgent(lambda *_: StepOutput("ask", "", is_done=True), [BudgetGuard(max_calls=2)])
        list(agent.run_many(range({tasks}), concurrency=1))
    """
    assert run(source).returncode == status


def test_no_nudge_is_reported_if_none_was_added(looping):
    assert "added to the prompts" not in run("agent()", "--no-nudge", preamble=AGENT).stderr


def test_budgets_are_labelled_and_show_the_limit_in_force():
    configure(guards=[STORED])
    assert main(["budget", "set", "--key", "team", "--period", "day", "--create", "--max-cost-usd", "7"]) == 0
    spent = "$0.0000 of $5.00 spent (this command); $0.0000 of $7.00 spent (budget 'team', per day)."
    assert spent in run("", "--budget", "5").stderr


@pytest.mark.parametrize(
    ("guards", "problem"),
    [
        (None, "there is no"),
        ([], "name none"),
        ([STORED, STORED | {"store": "sqlite:///c.db"}], "name several"),
    ],
)
def test_budget_asks_for_a_store_unless_the_config_names_one(capsys, guards, problem):
    if guards is not None:
        configure(guards=guards)
    assert main(["budget", "show"]) == 2
    assert problem in capsys.readouterr().err


def test_a_config_with_only_a_policy_gets_advice_in_its_own_terms_when_it_is_loaded():
    configure(guards=[{"type": "ToolPolicy", "tool": "job", "poll": True}])
    with pytest.warns(RuntimeWarning) as caught:
        tracer = stepguard.init()
        assert len(caught) == 1
        with tracer.trace("task"):
            pass
    (warning,) = caught
    assert warning.filename == "stepguard.json" and 'add "profile": "default"' in str(warning.message)
