"""Points Gemini CLI at the gateway. It uses a base URL from the environment only with an API key."""

from __future__ import annotations

import os

from stepguard.gateway.launch._reading import dotenv, folders_up, is_on, merged, read, table
from stepguard.gateway.launch.plan import Plan

BASE_URL = "GOOGLE_GEMINI_BASE_URL"


def point_at_gateway(plan: Plan, start: int) -> None:
    home = plan.given.get("GEMINI_CLI_HOME") or os.path.expanduser("~")
    system = plan.given.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or "/etc/gemini-cli/settings.json"
    settings = merged(
        *(read(os.path.join(at, ".gemini", "settings.json")) for at in (home, ".")), read(system)
    )
    # It reads the nearest of these, which cannot replace a variable that is set.
    files = [
        (at, os.path.join(at, name)) for at in (*folders_up(), home) for name in (".gemini/.env", ".env")
    ]
    folder, path = next((each for each in files if os.path.isfile(each[1])), files[-1])
    variables = read(path, dotenv) | plan.given
    if variables.get(BASE_URL) and not plan.given.get(BASE_URL):
        if folder != home:
            # Gemini CLI would send a key there only from a folder that the user trusts.
            raise ValueError(f"{path} sets {BASE_URL}. If you trust it, export that variable yourself")
        plan.environment[BASE_URL] = plan.gateway_url("gemini", variables[BASE_URL], f"{BASE_URL} in {path}")

    login = table(settings, "security", "auth").get("selectedType") or settings.get("selectedAuthType")
    switches = [
        name for name in ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI") if is_on(variables.get(name))
    ]
    if login and login not in ("gemini-api-key", "gateway"):
        plan.bypasses.append(f"Gemini CLI signs in by {login!r} and not with an API key")
    elif switches:
        plan.bypasses.append(f"{switches[0]} is set for Gemini CLI")
    elif not login:
        plan.notices.append(
            "Gemini CLI passes the gateway only with an API key, and not with a Google login."
        )
