"""Where each program is pointed, and where the gateway is to forward. Nothing is run or sent."""

import contextlib
import json
import os
import shlex
from pathlib import Path

import pytest

from stepguard.gateway.launch import claude_code, codex, programs
from stepguard.gateway.launch.plan import Plan

GATEWAY, COMPANY = "http://gateway.test", "https://company.test/v1"
CLAUDE_URL = json.dumps({"env": {"ANTHROPIC_BASE_URL": COMPANY}})


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(claude_code, "MANAGED_FOLDER", str(tmp_path / "home" / "managed"))
    monkeypatch.setattr(codex, "SYSTEM_FOLDER", str(tmp_path / "home" / "managed"))
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def make(command, files=None, **variables):
        for name, text in (files or {}).items():
            path = Path(name).expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        plan = Plan(shlex.split(command), {"PATH": os.curdir} | variables, GATEWAY, cleanup)
        programs.point_at_gateway(plan)
        return plan

    with contextlib.ExitStack() as cleanup:
        yield make


def destination(plan, url):
    return plan.upstreams[url.removeprefix(f"{GATEWAY}/")]


def test_each_variable_leads_where_it_led_before(plan):
    made = plan(
        f"env OPENAI_API_BASE={COMPANY} node a.js", OPENAI_BASE_URL="https://a.test", no_proxy=".corp"
    )
    names = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL")
    urls = [destination(made, made.environment[name]) for name in names]
    assert urls == ["https://a.test", COMPANY, "https://api.anthropic.com"]
    assert (made.argv, made.environment["NO_PROXY"]) == (["node", "a.js"], ".corp,127.0.0.1")


@pytest.mark.parametrize(
    ("command", "at"),
    [
        ("/opt/bin/claude -p hi", 1),
        ("npx -y @anthropic-ai/claude-code@latest -p hi", 3),
        ("npx -p @anthropic-ai/claude-code claude -p hi", 4),
        ("npm exec @anthropic-ai/claude-code -- -p hi", 4),
        ("timeout 10m pnpm dlx @anthropic-ai/claude-code", 5),
        ("node /lib/node_modules/@anthropic-ai/claude-code/cli.js", 2),
        ("/home/a/.local/share/claude/versions/2.1.3", 1),
        ("node agent.js claude", None),
        ("echo claude", None),
    ],
)
def test_a_program_is_recognised_through_paths_and_runners(command, at, plan):
    argv = plan(command).argv
    assert (argv.index("--settings") if "--settings" in argv else None) == at


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("claude", {"~/.claude/settings.json": CLAUDE_URL}, COMPANY),
        ("claude -p hi", {".claude/settings.local.json": CLAUDE_URL}, COMPANY),
        (f"claude --settings='{CLAUDE_URL}'", {}, COMPANY),
        (
            "claude --setting-sources project",
            {"~/.claude/settings.json": CLAUDE_URL},
            "https://api.anthropic.com",
        ),
    ],
)
def test_claude_codes_upstream(command, files, expected, plan):
    made = plan(command, files)
    assert destination(made, json.loads(made.argv[2])["env"]["ANTHROPIC_BASE_URL"]) == expected
    assert "company" not in " ".join(made.argv)


def test_a_folder_that_is_not_trusted_cannot_choose_the_upstream(plan):
    with pytest.raises(ValueError, match="trust the folder"):
        plan("claude", {".claude/settings.json": CLAUDE_URL})
    state = {"projects": {Path.cwd().as_posix(): {"hasTrustDialogAccepted": True}}}
    assert COMPANY in plan("claude", {"~/.claude.json": json.dumps(state)}).upstreams.values()
    with pytest.raises(ValueError, match="export that variable"):
        plan("gemini", {".env": f"GOOGLE_GEMINI_BASE_URL={COMPANY}"})


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("codex", {}, "https://api.openai.com/v1"),
        ("codex -p work", {"~/.codex/work.config.toml": f'openai_base_url = "{COMPANY}"'}, COMPANY),
        (f"codex exec -c model_provider=a --config=model_providers.a.base_url={COMPANY}", {}, COMPANY),
    ],
)
def test_codexs_upstream(command, files, expected, plan):
    made = plan(command, files)
    setting = [word for word in made.argv if "base_url" in word][-1]
    assert destination(made, json.loads(setting.partition("=")[2])) == expected


def test_aiders_options_beat_its_env_file(plan):
    made = plan("uvx aider-chat a.py", {".env": f'export ANTHROPIC_API_BASE="{COMPANY}"'})
    (url,) = (
        word.rpartition("=")[2] for word in made.argv if word.startswith("--set-env=ANTHROPIC_API_BASE")
    )
    assert destination(made, url) == COMPANY


def test_opencode_keeps_its_own_configuration(plan):
    file = '{"provider": {"ours": {"options": {"baseURL": "{env:URL}"}}}, // Ours.\n "model": "ours/a",}'
    made = plan("opencode", {"opencode.jsonc": file}, URL=COMPANY, OPENCODE_CONFIG_CONTENT='{"theme": "a"}')
    config = json.loads(made.environment["OPENCODE_CONFIG_CONTENT"])
    urls = [
        destination(made, config["provider"][name]["options"]["baseURL"]) for name in ("ours", "anthropic")
    ]
    assert (urls, config["theme"], made.bypasses) == ([COMPANY, "https://api.anthropic.com/v1"], "a", [])


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("claude", {"~/.claude/settings.json": '{"env": {"CLAUDE_CODE_USE_VERTEX": 1}}'}),
        ("claude", {"~/managed/managed-settings.json": CLAUDE_URL}),
        ("claude --bg hi", {}),
        ("claude --model x attach", {}),
        ("codex -m x cloud", {}),
        (f"timeout 9 env OPENAI_BASE_URL={COMPANY} node a", {}),
        ("env -u ANTHROPIC_BASE_URL node a", {}),
        ("env -i node a", {}),
        ("codex", {"~/.codex/config.toml": 'model_provider = "amazon-bedrock"'}),
        ("codex --remote unix://", {}),
        ("gemini", {"~/.gemini/settings.json": '{"security": {"auth": {"selectedType": "oauth-personal"}}}'}),
        ("gemini", {".env": "GOOGLE_GENAI_USE_VERTEXAI=true"}),
        ("aider", {".aider.conf.yml": "model: bedrock/claude"}),
        ("opencode -m github-copilot/gpt", {}),
    ],
)
def test_a_way_round_the_gateway_is_found(command, files, plan):
    assert len(plan(command, files).bypasses) == 1


def test_a_program_that_a_shell_starts_gets_a_warning(plan):
    assert plan("sh -c 'make test'").notices == []
    assert "directly before codex" in plan("sh -c 'cd a && codex exec hi'").notices[0]
    assert "bypass" in plan("./loop.sh", {"~/.claude/settings.json": CLAUDE_URL}).notices[0]


@pytest.mark.parametrize(
    ("command", "name"), [("claude", ".claude/settings.json"), ("codex", "~/.codex/config.toml")]
)
def test_a_broken_file_is_named(command, name, plan):
    with pytest.raises(ValueError, match=f"{Path(name).name} may say where"):
        plan(command, {name: "{broken"})


def test_a_variable_that_only_litellm_reads_leads_no_agent_there_that_is_known_not_to_read_it(plan):
    given = {"OPENAI_API_BASE": COMPANY, "ANTHROPIC_API_BASE": COMPANY}
    node, claude, codex, aider = (plan(name, **given) for name in ("node a.js", "claude", "codex", "aider"))
    assert destination(node, node.environment["OPENAI_BASE_URL"]) == COMPANY
    assert destination(node, node.environment["OPENAI_API_BASE"]) == COMPANY
    assert "leads where OPENAI_API_BASE does" in node.notices[0]
    assert destination(claude, claude.environment["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"
    assert destination(codex, json.loads(codex.argv[2].partition("=")[2])) == "https://api.openai.com/v1"
    (setting,) = (word for word in aider.argv if word.startswith("--set-env=OPENAI_BASE_URL"))
    assert destination(aider, setting.rpartition("=")[2]) == COMPANY


def test_litellms_variable_still_falls_back_on_the_sdks(plan):
    made = plan("node a.js", ANTHROPIC_BASE_URL=COMPANY)
    assert destination(made, made.environment["ANTHROPIC_API_BASE"]) == COMPANY


@pytest.mark.parametrize(
    "command", ["codex -p cloud", "codex exec cloud", "claude --add-dir agents", "nice env A=1 node -i"]
)
def test_a_word_that_only_looks_like_a_way_round_is_none(command, plan):
    assert plan(command).bypasses == []
