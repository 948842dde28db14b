"""Points opencode at the gateway, through OPENCODE_CONFIG_CONTENT, which overrides its config files."""

from __future__ import annotations

import json
import os
import re

from stepguard.gateway.launch._reading import folders_up, last_value, merged, parsed, read, repository, table
from stepguard.gateway.launch.plan import Plan

VARIABLE = "OPENCODE_CONFIG_CONTENT"


def point_at_gateway(plan: Plan, start: int) -> None:
    own = parsed(VARIABLE, plan.given.get(VARIABLE, ""))
    config = merged(*map(read, _files(plan)), own)
    urls = {
        "openai": plan.gateway_url("openai"),
        "anthropic": plan.gateway_url("anthropic", plan.upstreams["anthropic"].removesuffix("/v1") + "/v1"),
        "google": plan.environment["GEMINI_API_BASE"],
        "openrouter": plan.environment["OPENROUTER_API_BASE"],
    }
    for at, name in enumerate(table(config, "provider")):
        # Bedrock's requests are signed with their host.
        if (url := table(config, "provider", name, "options").get("baseURL")) and "bedrock" not in name:
            url = re.sub(r"\{env:(\w+)\}", lambda found: plan.given.get(found[1], ""), str(url))
            if url:
                urls[name] = plan.gateway_url(
                    f"opencode-{at}", url, f"the baseURL of opencode's provider {name!r}"
                )
    ours = {"provider": {name: {"options": {"baseURL": url}} for name, url in urls.items()}}
    plan.environment[VARIABLE] = json.dumps(merged(own, ours))

    model = last_value(plan.argv, start, "-m", "--model") or config.get("model") or ""
    provider = str(model).partition("/")[0]
    if provider and provider not in urls:
        plan.bypasses.append(f"opencode's model is served by {provider!r}")
    elif plan.argv[start : start + 1] == ["attach"] or last_value(plan.argv, start, "--attach"):
        plan.bypasses.append("opencode is attached to a server in another process")
    else:
        plan.notices.append(
            f"of opencode's providers, only {', '.join(urls)} pass the gateway, with API keys."
        )


def _files(plan: Plan) -> list[str]:
    """The paths of opencode's config files. Later ones override earlier ones."""
    user = os.path.join(plan.given.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "opencode")
    top = repository()
    project = [folder for folder in folders_up() if folder.startswith(top)][::-1]
    later = [
        *project,
        *(os.path.join(at, ".opencode") for at in project),
        plan.given.get("OPENCODE_CONFIG_DIR"),
    ]
    names = ("opencode.json", "opencode.jsonc")
    paths = [
        *(os.path.join(user, name) for name in ("config.json", *names)),
        plan.given.get("OPENCODE_CONFIG"),
    ]
    return [*filter(None, paths), *(os.path.join(at, name) for at in later if at for name in names)]
