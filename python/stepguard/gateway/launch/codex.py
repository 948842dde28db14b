"""Points Codex at the gateway. It reads no base URL from the environment, but `-c` overrides its config."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from stepguard.gateway.launch._reading import (
    has_subcommand,
    last_value,
    merged,
    options,
    own_arguments,
    read,
    table,
)
from stepguard.gateway.launch.plan import Plan

SYSTEM_FOLDER = "/etc/codex"
_WITH_VALUE = ("-m", "--model", "-p", "--profile", "-C", "--cd", "--add-dir", "-c", "--config")


def point_at_gateway(plan: Plan, start: int) -> None:
    words, overrides = own_arguments(plan.argv, start), options(plan.argv, start, "-c", "--config")
    home = plan.given.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    profile = last_value(plan.argv, start, "-p", "--profile")
    paths = [os.path.join(SYSTEM_FOLDER, "config.toml")]
    if "--ignore-user-config" not in words:
        paths.append(os.path.join(home, "config.toml"))
    if profile:
        paths.append(os.path.join(home, f"{profile}.config.toml"))
    config = merged(*(read(path, _toml) for path in paths))
    # Earlier versions keep their profiles in the one file.
    config = merged(config, table(config, "profiles", profile or str(config.get("profile"))))
    config = merged(config, *(_override(option.value) for option in overrides))

    name = str(config.get("model_provider") or "openai")
    provider = table(config, "model_providers", name)
    if name == "openai":
        key, url = "openai_base_url", config.get("openai_base_url")
    else:
        key, url = f"model_providers.{name}.base_url", provider.get("base_url")

    managed = read(os.path.join(SYSTEM_FOLDER, "managed_config.toml"), _toml)
    if managed.keys() & {"model_provider", "model_providers", "openai_base_url"}:
        plan.bypasses.append("Codex's managed configuration chooses its provider")
    if (
        "--oss" in words
        or options(plan.argv, start, "--remote")
        or has_subcommand(words, ("cloud", "agents", "queue"), _WITH_VALUE)
    ):
        plan.bypasses.append("Codex is told to use a local model, or to work in another process")
    elif name != "openai" and (not provider or "aws" in provider or "." in name):
        plan.bypasses.append(f"stepguard cannot redirect Codex's model provider {name!r}")
    else:
        ours = [
            f"{key}={json.dumps(plan.gateway_url('openai', url, key))}",
            "features.enable_request_compression=false",
        ]
        # Ours go next to the user's `-c` options, since those after a subcommand replace those before it.
        at = overrides[-1].end if overrides else start
        plan.argv[at:at] = [word for setting in ours for word in ("-c", setting)]


def _override(setting: str) -> dict[str, Any]:
    path, _, text = setting.partition("=")
    try:
        value = _toml(f"value = {text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return dict(value)


def _toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return dict(tomllib.loads(text))
