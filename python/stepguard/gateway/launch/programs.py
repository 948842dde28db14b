"""Recognises the programs that need more than variables to call the gateway. Each has a file here."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import shutil

from stepguard.gateway.launch.plan import Plan

#: For each module of this package: the command and the package name of its program.
_NAMES = {
    "aider": ("aider", "aider-chat"),
    "claude_code": ("claude", "@anthropic-ai/claude-code"),
    "codex": ("codex", "@openai/codex"),
    "gemini_cli": ("gemini", "@google/gemini-cli"),
    "opencode": ("opencode", "opencode-ai"),
}
# These run a command that is among their arguments, and give it the arguments after that.
_RUNNERS = re.compile(
    r"npx|npm|pnpm|pnpx|yarn|bunx?|node|uvx?|pipx|python[\d.]*|env|nice|nohup|time|timeout|stdbuf|caffeinate"
)
# Their options whose value is not that command.
_WITH_VALUE = ("-p", "--package", "--from", "--with", "--spec", "--python", "--prefix", "-C", "-u")
_SUBCOMMAND_OR_SETTING = re.compile(r"exec|x|dlx|run|tool|[\d.]+[smhd]?|-.*|\w+=.*")


def point_at_gateway(plan: Plan) -> None:
    plan.bypasses += _undone_by_env(plan)
    module, start = _find(plan) or ("", 0)
    has_only_litellm_url = plan.given.get("OPENAI_API_BASE") and not plan.given.get("OPENAI_BASE_URL")
    if has_only_litellm_url and not module:
        # LiteLLM prefers our new variable, and would send to OpenAI what was meant for the user's own server.
        plan.environment["OPENAI_BASE_URL"] = plan.environment["OPENAI_API_BASE"]
        plan.notices.append("OPENAI_BASE_URL is not set, so it now leads where OPENAI_API_BASE does.")
    if module:
        importlib.import_module(f"{__package__}.{module}").point_at_gateway(plan, start)
        return
    if _stem(plan.argv[0]) == "stepguard":
        return
    from stepguard.gateway.launch.claude_code import bypasses_if_started

    # The command may have nothing to do with Claude Code, whose broken files are then no reason to refuse it.
    with contextlib.suppress(OSError, ValueError):
        plan.notices += [
            f"{bypass}, so if this command starts it, its calls bypass the gateway."
            for bypass in bypasses_if_started(plan)
        ]
    if named := re.search(r"(?<![\w.-])(codex|opencode|aider|gemini)(?![\w./-])", " ".join(plan.argv[1:])):
        plan.notices.append(
            f"if this command starts {named[1]}, its calls may bypass the gateway. Put `stepguard run --` "
            f"directly before {named[1]}."
        )


def _undone_by_env(plan: Plan) -> list[str]:
    """Finds an `env` in the command that would undo our variables, since it runs after they are set."""
    is_env_argument = False
    for before, word in zip(["", *plan.argv], plan.argv, strict=False):
        name = re.sub(r"^(-u|--unset=)", "", word).partition("=")[0]
        if is_env_argument and (name in plan.urls or word in ("-", "-i", "--ignore-environment")):
            return [f"`env` in the command changes {name if name in plan.urls else 'every variable'}"]
        if _RUNNERS.fullmatch(_stem(word)):
            is_env_argument = _stem(word) == "env"
        elif before not in _WITH_VALUE and not _SUBCOMMAND_OR_SETTING.fullmatch(word):
            break
    return []


def _find(plan: Plan) -> tuple[str, int] | None:
    """The module for the command's program, and the index at which that program's arguments start."""
    argv = plan.argv
    for at, word in enumerate(argv):
        if at and (argv[at - 1] in _WITH_VALUE or _SUBCOMMAND_OR_SETTING.fullmatch(word)):
            continue
        if module := _module_of(word, plan):
            if _stem(argv[0]) != "npm" or "--" in argv[:at]:
                return module, at + 1
            # npm takes the options before `--` for its own.
            if "--" not in argv:
                argv.insert(at + 1, "--")
            return module, argv.index("--") + 1
        if not _RUNNERS.fullmatch(_stem(word)):
            break
    return None


def _module_of(word: str, plan: Plan) -> str | None:
    name = re.sub(r"(?<=\w)(@|==)[^/]*$", "", word)
    # A link of another name may lead into the program's package.
    path = os.path.realpath(shutil.which(word, path=plan.given.get("PATH")) or word).replace(os.sep, "/")
    for module, (command, package) in _NAMES.items():
        if name == package or _stem(name) == command or f"/node_modules/{package}/" in path:
            return module
        if _stem(path) == command or re.search(
            rf"/{command}(/versions/[\d.]+|-(x86_64|aarch64)-[\w.-]+)$", path
        ):
            return module
    return None


def _stem(path: str) -> str:
    return re.sub(r"\.(exe|cmd|bat)$", "", os.path.basename(path).lower())
