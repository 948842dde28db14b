"""Runs commands under `stepguard run`, in a scratch home, with a loopback server as every upstream."""

import json
import os
import subprocess
import sys
from pathlib import Path

RUN = [sys.executable, "-m", "stepguard", "run"]
KEPT = ("PATH", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "SYSTEMROOT", "COVERAGE_PROCESS_CONFIG")


def environment(server, home):
    return {
        **{name: os.environ[name] for name in KEPT if name in os.environ},
        **server.env,
        "OPENROUTER_API_BASE": f"{server.url}/api/v1",
        "CHATGPT_API_BASE": f"{server.url}/backend-api/codex",
        "OPENROUTER_BASE_URL": f"{server.url}/api/v1",
        "GEMINI_API_BASE": f"{server.url}/v1beta",
        "HOME": str(home),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Launcher:
    def __init__(self, server, folder):
        self.home, self.folder = folder / "home", folder / "project"
        self.home.mkdir()
        self.folder.mkdir()
        self.env = environment(server, self.home)

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "start_new_session": True, **options}
        command = [*RUN, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, cwd=self.folder, text=True, **options)

    def __call__(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def write(self, name, content, mode=0o644):
        """A name that starts with `~/` is in the home."""
        path = Path(self.home, name[2:]) if name.startswith("~/") else self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(mode)
        return path

    def traced_calls(self, name="trace.jsonl"):
        records = map(json.loads, (self.folder / name).read_text().splitlines())
        return [record for record in records if record.get("model") and not record.get("error")]
