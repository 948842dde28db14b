"""Draws the README's picture from a real run: python -m scripts.draw_stopped_run

`stepguard run` guards examples/plain_agent.py, whose model is the tests' loopback server and never gives up.
"""

import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from html import escape
from pathlib import Path

from tests.support.guides import Terminal
from tests.support.model_server import ModelServer, Reply

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs/images/stopped-run.svg"
COMMAND = "stepguard run --budget 5 agent.py"

COLUMNS = 100
CHARACTER_PX, LINE_PX, MARGIN_PX = 8.4, 20, 18
BACKGROUND = "#161b22"
COMMAND_COLOUR, AGENT_COLOUR, SUMMARY_COLOUR, STOP_COLOUR = "#f0f6fc", "#9ba6b2", "#e3b341", "#ff8a80"


def run_the_agent() -> str:
    stubborn = Reply(tool_calls=[("search", {"query": "1998 audit"})])
    with ModelServer(stubborn) as server, tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(server, Path(folder))
        shutil.copy(ROOT / "examples/plain_agent.py", terminal.folder / "agent.py")
        return terminal.enter(COMMAND)


def coloured_lines(output: str) -> Iterator[tuple[str, str]]:
    yield COMMAND_COLOUR, f"$ {COMMAND}"
    for line in output.splitlines():
        if line.startswith("stepguard: stopped"):
            colour = STOP_COLOUR
        else:
            colour = SUMMARY_COLOUR if line.startswith("stepguard:") else AGENT_COLOUR
        yield from ((colour, part) for part in textwrap.wrap(line, COLUMNS))


def draw(output: str) -> str:
    lines = list(coloured_lines(output))
    width, height = round(COLUMNS * CHARACTER_PX) + 2 * MARGIN_PX, len(lines) * LINE_PX + 2 * MARGIN_PX
    texts = "".join(
        f'<text x="{MARGIN_PX}" y="{MARGIN_PX + 15 + row * LINE_PX}" fill="{colour}">'
        f"{escape(text, quote=False)}</text>\n"
        for row, (colour, text) in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="14" '
        'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>\n{texts}</svg>\n'
    )


if __name__ == "__main__":
    PICTURE.write_text(draw(run_the_agent()), "utf-8")
