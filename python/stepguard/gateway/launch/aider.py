"""Points aider at the gateway. Its options override its `.env` files, which override the environment."""

from __future__ import annotations

import os
import re

from stepguard.gateway.launch._reading import dotenv, last_value, options, own_arguments, read, repository
from stepguard.gateway.launch.plan import Plan, no_proxy

_REDIRECTED = ("openai", "anthropic", "gemini", "openrouter")


def point_at_gateway(plan: Plan, start: int) -> None:
    argv, folders = plan.argv, (os.path.expanduser("~"), repository(), ".")
    variables = dict(plan.given)
    config: dict[str, str] = {}
    for path in [
        *(os.path.join(at, ".aider.conf.yml") for at in folders),
        last_value(argv, start, "-c", "--config"),
    ]:
        config |= read(path, _plain_keys) if path else {}
    env_file = last_value(argv, start, "--env-file") or config.get("env-file")
    for path in [*(os.path.join(at, ".env") for at in folders), env_file]:
        variables |= read(path, dotenv) if path else {}
    variables.update(option.value.partition("=")[::2] for option in options(argv, start, "--set-env"))

    def setting(name: str) -> str:
        variable = f"AIDER_{name.upper().replace('-', '_')}"
        return last_value(argv, start, f"--{name}") or variables.get(variable) or config.get(name, "")

    if url := setting("openai-api-base"):
        variables["OPENAI_API_BASE"] = url
    # LiteLLM reads these in this order.
    variables["OPENAI_BASE_URL"] = variables.get("OPENAI_BASE_URL") or variables.get("OPENAI_API_BASE", "")
    provider, slash, _ = setting("model").partition("/")
    if slash and provider not in _REDIRECTED:
        plan.bypasses.append(f"aider's model is served by {provider!r}")
    else:
        plan.notices.append(f"of aider's providers, only {', '.join(_REDIRECTED)} pass the gateway.")
    ours = plan.base_urls(variables) | no_proxy(variables)
    end = start + len(own_arguments(argv, start))
    argv[end:end] = [
        *(f"--set-env={name}={value}" for name, value in ours.items()),
        f"--openai-api-base={ours['OPENAI_API_BASE']}",
    ]


def _plain_keys(text: str) -> dict[str, str]:
    """The `key: value` lines of a YAML file."""
    return dict(re.findall(r"""^([\w-]+):[ \t]*["']?([^\s"'#]+)""", text, re.MULTILINE))
