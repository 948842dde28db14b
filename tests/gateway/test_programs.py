"""`stepguard run` with the real Claude Code, Codex and Node, which the loopback model server leads astray."""

import itertools
import json
import shutil
import socket
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.model_server import Reply

pytest.importorskip("aiohttp")

CODEX_OFFLINE = """
model = "gpt-6.2-sol"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false, remote_plugin = false, daemon_auto_start = false }
"""
NODE_AGENT = """
async function ask(messages) {
  const body = JSON.stringify({ model: "gpt-4o", messages, max_tokens: 1000 });
  const headers = { "content-type": "application/json" };
  const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
  const response = await fetch(url, { method: "POST", headers, body });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  return reply.choices[0].message;
}
async function agent(number) {
  const messages = [{ role: "user", content: `Do task ${number}` }];
  for (;;) {
    const message = await ask(messages);
    messages.push(message, ...message.tool_calls.map((call) => (
      { role: "tool", tool_call_id: call.id, content: call.function.arguments }
    )));
  }
}
const agents = Array.from({ length: Number(process.argv[2]) }, (_, number) => agent(number));
console.log((await Promise.allSettled(agents))[0].reason.message);
"""


@pytest.fixture(autouse=True)
def _a_proxy_that_refuses_everything(run):
    """No program can reach the internet, and none reaches the gateway unless we exempt it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        run.env |= {"HTTPS_PROXY": proxy, "https_proxy": proxy}
        yield


def claude(run):
    program = Path(pytest.importorskip("claude_agent_sdk").__file__).parent / "_bundled" / "claude"
    command = [program, "-p", "Fix it", "--model", "claude-sonnet-4-5", "--allowedTools", "Bash"]
    return command, lambda text: ("Bash", {"command": f"echo {text}"})


def codex(run, config=""):
    program = pytest.importorskip("codex_cli_bin").bundled_codex_path()
    run.write("~/.codex/config.toml", CODEX_OFFLINE + config)
    run.env["CODEX_API_KEY"] = "test"
    command = [program, "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Fix it"]
    return command, lambda text: ("exec_command", {"cmd": f"echo {text}", "login": False})


def node(run, agents=1):
    if not shutil.which("node"):
        pytest.skip("needs node")
    return ["node", run.write("agent.mjs", NODE_AGENT), agents], lambda text: ("echo", {"text": text})


def refusals(run):
    records = map(json.loads, (run.folder / "trace.jsonl").read_text().splitlines())
    return [record for record in records if record["name"] in ("guard.stop", "guard.refusal")]


@pytest.mark.parametrize("program", [claude, codex, node])
def test_a_loop_is_stopped(program, run, server):
    command, call = program(run)
    server.default = Reply(tool_calls=[call("again")])
    done = run("--budget", 20, "--trace-file", "trace.jsonl", "--", *command)
    assert done.returncode == 3, done
    assert "stepguard: stopped by StuckGuard" in done.stderr
    assert 5 <= len(server.requests) == len(run.traced_calls()) <= 40
    assert len(refusals(run)) == 1


@pytest.mark.parametrize("program", [claude, codex, node])
def test_a_cap_is_held(program, run, server):
    command, call = program(run)
    cap, tokens = (Decimal("0.05"), 1000) if program is node else (Decimal(3), 16_000)
    numbers = itertools.count()
    server.default = lambda _: Reply(tool_calls=[call(next(numbers))], output_tokens=tokens)
    done = run("--budget", cap, "--trace-file", "trace.jsonl", "--", *command)
    assert done.returncode == 3, done
    assert "stepguard: stopped by BudgetGuard" in done.stderr
    assert cap * Decimal("0.7") <= server.bill <= cap
    assert f"${server.bill:.4f} of ${cap:.2f} spent" in done.stderr
    # One more, for a reply that our cap has cut.
    assert 1 <= len(refusals(run)) <= 2


def test_sixty_agents_at_once_stay_within_the_cap_and_use_it(run, server):
    command, call = node(run, agents=60)
    server.default = Reply(tool_calls=[call("x")], output_tokens=300, delay=0.05)
    done = run("--budget", 0.25, "--", *command)
    assert (done.returncode, done.stdout.startswith("stepguard: ")) == (3, True), done
    assert Decimal("0.20") <= server.bill <= Decimal("0.25")


def test_claude_codes_settings_name_the_upstream_and_the_users_own_still_apply(run, server):
    command, _ = claude(run)
    run.write("~/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": f"{server.url}/company"}})
    run.write("mine.json", {"env": {"ANTHROPIC_CUSTOM_HEADERS": "x-team: blue"}})
    run.env |= {"HTTP_PROXY": run.env["HTTPS_PROXY"]}
    # With these, Claude Code would ask the proxy for the gateway.
    run.write(".claude/settings.json", {"env": {"NO_PROXY": "example.test", "no_proxy": "example.test"}})
    done = run("--", *command, "--settings", "mine.json")
    assert (done.returncode, done.stdout) == (0, "Hello from the model.\n"), done
    assert f"stepguard: {len(server.requests)} model call" in done.stderr
    assert {(each.path[:9], each.headers["x-team"]) for each in server.requests} == {("/company/", "blue")}


def test_codex_with_a_provider_of_its_own_and_an_override_after_the_subcommand(run, server):
    provider = f'name = "Ours"\nbase_url = "{server.url}/company/v1"\nenv_key = "OPENAI_API_KEY"'
    command, _ = codex(run, f'model_provider = "ours"\n[model_providers.ours]\n{provider}')
    done = run("--budget", 5, "--", *command, "-c", "model=gpt-6-luna")
    assert (done.returncode, done.stdout) == (0, "Hello from the model.\n"), done
    assert "stepguard: 1 model call;" in done.stderr
    assert [(each.path, each.model) for each in server.requests] == [("/company/v1/responses", "gpt-6-luna")]
