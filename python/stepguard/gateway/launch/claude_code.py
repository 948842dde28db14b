"""Points Claude Code at the gateway. `--settings` overrides its settings files and the environment."""

from __future__ import annotations

import glob
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from stepguard.gateway.launch._reading import (
    folders_up,
    has_subcommand,
    is_on,
    last_value,
    merged,
    options,
    own_arguments,
    parsed,
    read,
    repository,
    table,
)
from stepguard.gateway.launch.plan import Plan, no_proxy

BASE_URL = "ANTHROPIC_BASE_URL"
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_ELSEWHERE = ("--cloud", "--bg", "--background")
_WITH_VALUE = ("--model", "--add-dir", "--agent", "--plugin-dir", "-n", "--name", "-w", "--worktree")
MANAGED_FOLDER = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}.get(sys.platform, "/etc/claude-code")


def point_at_gateway(plan: Plan, start: int) -> None:
    words, given = own_arguments(plan.argv, start), options(plan.argv, start, "--settings")
    own, is_file = _own_settings(given[-1].value) if given else ({}, False)
    listed = last_value(plan.argv, start, "--setting-sources")
    sources = "" if "--restricted" in words else "user,project,local" if listed is None else listed
    user = _user_variables(plan) if "user" in sources else {}
    project, managed = _project_variables(sources), _managed_variables()
    variables = plan.given | user | project | _variables(own) | managed

    is_projects_url = variables.get(BASE_URL) != (plan.given | user | _variables(own) | managed).get(BASE_URL)
    if is_projects_url and not {"-p", "--print"} & set(words) and not _is_trusted(plan):
        # Claude Code would ask before it sent a key there.
        raise ValueError(
            f"this folder's .claude settings set {BASE_URL}, and you have not told Claude Code to trust the "
            "folder. Start it here once without stepguard, or remove that setting"
        )
    plan.bypasses += _bypasses(variables)
    plan.bypasses += [
        f"Claude Code runs in another process with {flag}" for flag in _ELSEWHERE if flag in words
    ]
    if name := has_subcommand(words, ("attach", "agents", "respawn", "ultrareview"), _WITH_VALUE):
        plan.bypasses.append(f"the sessions of `claude {name}` run in another process")
    if managed.get(BASE_URL):
        plan.bypasses.append(f"Claude Code's managed settings set {BASE_URL}")

    url = plan.gateway_url("anthropic", variables.get(BASE_URL), f"{BASE_URL} in Claude Code's settings")
    plan.environment[BASE_URL] = url
    settings = json.dumps(merged(own, {"env": {BASE_URL: url} | no_proxy(variables)}))
    for option in reversed(given):
        del plan.argv[option.start : option.end]
    plan.argv[start:start] = ["--settings", _private_file(plan, settings) if is_file else settings]


def bypasses_if_started(plan: Plan) -> list[str]:
    """The reasons why Claude Code would bypass the gateway if the command started it indirectly."""
    files = _user_variables(plan) | _project_variables("project,local") | _managed_variables()
    return _bypasses(plan.given | files) + [f"Claude Code's settings set {BASE_URL}"] * bool(
        files.get(BASE_URL)
    )


def _bypasses(variables: Mapping[str, str]) -> list[str]:
    names = [name for cloud in _CLOUDS if is_on(variables.get(name := f"CLAUDE_CODE_USE_{cloud}"))]
    names += ["ANTHROPIC_UNIX_SOCKET"] if variables.get("ANTHROPIC_UNIX_SOCKET") else []
    return [f"{name} is set for Claude Code" for name in names]


def _own_settings(value: str) -> tuple[dict[str, Any], bool]:
    if value.lstrip().startswith("{"):
        return parsed("--settings", value), False
    if not os.path.exists(value):
        raise ValueError(f"there is no file {value!r}, which --settings names")
    return read(value), True


def _private_file(plan: Plan, text: str) -> str:
    """Writes settings to a private file, since they may hold a key that the command line would expose."""
    import tempfile

    descriptor, path = tempfile.mkstemp(".json", "stepguard-")
    plan.cleanup.callback(os.unlink, path)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return path


def _variables(*settings: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for each in settings for name, value in table(each, "env").items()}


def _state(plan: Plan) -> dict[str, Any]:
    return read(os.path.join(plan.given.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json"))


def _user_variables(plan: Plan) -> dict[str, str]:
    folder = plan.given.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    return _variables(_state(plan), read(os.path.join(folder, "settings.json")))


def _project_variables(sources: str) -> dict[str, str]:
    files = [("project", ".", "settings.json")]
    files += [("local", folder, "settings.local.json") for folder in (".", repository())]
    return _variables(
        *(read(os.path.join(at, ".claude", name)) for kind, at, name in files if kind in sources)
    )


def _managed_variables() -> dict[str, str]:
    more = sorted(glob.glob(os.path.join(MANAGED_FOLDER, "managed-settings.d", "*.json")))
    return _variables(*map(read, [os.path.join(MANAGED_FOLDER, "managed-settings.json"), *more]))


def _is_trusted(plan: Plan) -> bool:
    projects = table(_state(plan), "projects")
    return any(
        table(projects, each.replace(os.sep, "/")).get("hasTrustDialogAccepted") for each in folders_up()
    )
