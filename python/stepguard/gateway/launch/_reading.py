"""Reads other programs' options and settings files. An absent file is empty, and a broken one an error."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_STRING = r'("(?:[^"\\]|\\.)*")'


class Option(NamedTuple):
    value: str
    #: The slice of the command line that the option and its value take up.
    start: int
    end: int


def own_arguments(argv: list[str], start: int) -> list[str]:
    """The arguments from `start` up to any `--`."""
    return argv[start : argv.index("--", start) if "--" in argv[start:] else None]


def options(argv: list[str], start: int, *names: str) -> list[Option]:
    """Every use of an option that takes a value."""
    found, words = [], own_arguments(argv, start)
    for at, word in enumerate(words, start):
        for name in names:
            if word == name and at + 1 < start + len(words):
                found.append(Option(argv[at + 1], at, at + 2))
            elif word != name and word.startswith(name if len(name) == 2 else f"{name}="):
                found.append(Option(word[len(name) :].removeprefix("="), at, at + 1))
    return found


def has_subcommand(words: list[str], names: tuple[str, ...], with_value: tuple[str, ...]) -> str | None:
    """Returns the subcommand if it is among `names`.

    An unknown option may take a value, so we look past it.
    """
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith("-") or before in with_value:
            continue
        if word in names:
            return word
        if not before.startswith("-") or "=" in before:
            break
    return None


def last_value(argv: list[str], start: int, *names: str) -> str | None:
    return next((option.value for option in reversed(options(argv, start, *names))), None)


def parsed(source: str, text: str, parse: Callable[[str], Any] | None = None) -> dict[str, Any]:
    """Parses a settings file's text. By default it is read as JSON with comments and trailing commas."""
    try:
        document = (parse or _loose_json)(text) if text.strip() else {}
    except (ValueError, RecursionError) as problem:
        raise ValueError(
            f"{source} may say where model calls go, but cannot be read ({problem}); correct it"
        ) from None
    if not isinstance(document, dict):
        raise ValueError(f"{source} must hold an object")
    return document


def read(path: str, parse: Callable[[str], Any] | None = None) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return parsed(path, file.read(), parse)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}


def _loose_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        for extra in r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])":
            text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.DOTALL)
        return json.loads(text)


def dotenv(text: str) -> dict[str, str]:
    lines = re.findall(r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*["']?([^\s"']*)""", text, re.MULTILINE)
    return dict(lines)


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The object at a path of keys, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def merged(*documents: dict[str, Any]) -> dict[str, Any]:
    """Merges documents recursively. Later ones override earlier ones."""
    whole: dict[str, Any] = {}
    for document in documents:
        for key, value in document.items():
            whole[key] = merged(table(whole, key), value) if isinstance(value, dict) else value
    return whole


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def folders_up() -> Iterator[str]:
    """The working directory, and each folder above it."""
    folder, below = os.getcwd(), None
    while folder != below:
        yield folder
        folder, below = os.path.dirname(folder), folder


def repository() -> str:
    """The top of the working directory's Git repository, or else the working directory."""
    return next((each for each in folders_up() if os.path.exists(os.path.join(each, ".git"))), os.getcwd())
