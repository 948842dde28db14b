"""Follows a guide as a reader would: saves its files, and types its commands into a shell.

A block is a file if the paragraph before it says "as `NAME`:". In a `console` block, a line that starts
with `$ ` is a command, and the lines up to the next one are what it prints.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.launching import Launcher

BLOCK = re.compile(
    r"(?:as\s`(?P<file>[^`]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```$", re.DOTALL | re.M
)


class Terminal(Launcher):
    """A shell in an empty project folder, where every provider is the loopback model server."""

    def __init__(self, server, folder):
        super().__init__(server, folder)
        self._programs = folder / "bin"
        self._programs.mkdir()
        folders = [self._programs, Path(sys.executable).parent, self.env["PATH"]]
        self.env |= {"PATH": os.pathsep.join(map(str, folders)), "PYTHONUNBUFFERED": "1"}
        #: The exit status of each command so far.
        self.statuses = []

    def install(self, name, program):
        (self._programs / name).symlink_to(program)

    def enter(self, command):
        """What the command prints on both streams. `$?` is the status of the command before it."""
        status = self.statuses[-1] if self.statuses else 0
        done = subprocess.run(
            ["bash", "-c", f"(exit {status}); {command}"],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        self.statuses.append(done.returncode)
        return done.stdout.replace(f"{self.folder}/", "")


def follow(page, terminal):
    """The page as it would be with the output that its commands give now."""

    def act(block):
        if block["file"]:
            terminal.write(block["file"], block["text"])
            return block[0]
        if block["language"] == "sh":
            # The one kind of command that is not run, since it would build the package again.
            assert all(line.startswith("pip install ") for line in block["text"].splitlines()), block[0]
            return block[0]
        assert block["language"] == "console", f"nothing would run this block:\n{block[0]}"
        commands = re.findall(r"^\$ (.*)", block["text"], re.MULTILINE)
        return "```console\n" + "".join(f"$ {each}\n{terminal.enter(each)}" for each in commands) + "```"

    return BLOCK.sub(act, page)


def without_numbers(text):
    """Also without lists of steps, units of time, and the spaces that line numbers up."""
    text = re.sub(r"\(steps [^)]*\)|[\d.]+ m?s\b", "0", text)
    return re.sub(r" +", " ", re.sub(r"\d[\d.,]*", "0", text))
