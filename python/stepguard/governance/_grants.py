"""Grants, which allow a call without asking: a pre-authorisation, or an earlier answer of "always"."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepguard._core import simple_command
from stepguard.governance._arguments import canonical
from stepguard.governance._tool import Permission

# cmd.exe acts on these even where a POSIX shell takes them as quoted.
_UNSAFE = frozenset("&|<>^%!()\r\n" if os.name == "nt" else "")


class RequestedCall(NamedTuple):
    """A call as grants see it. `args` has the defaults filled in."""

    tool: str
    permission: Permission
    args: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def has(self, args: Mapping[str, Any]) -> bool:
        return canonical({**self.defaults, **args}) == canonical(self.args)

    @property
    def words(self) -> list[str] | None:
        """The words of `command`, if that is one simple command and no other argument is given."""
        command = self.args.get("command")
        return _words(command) if isinstance(command, str) and self.has({"command": command}) else None


@dataclass(frozen=True)
class CommandPrefix:
    """Pre-authorises each simple command that begins with these whole words, whatever arguments follow.

    A line with an operator, a redirection, an expansion or an assignment never matches.

    Args:
        prefix: A program and any first arguments, such as `pytest` or `git commit`.
        tool: The name of the tool, which takes the line as `command`.
    """

    prefix: str
    tool: str = "shell"
    _words: tuple[str, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.prefix, str) or not isinstance(self.tool, str):
            raise TypeError(f"prefix and tool must be strings, not {self.prefix!r} and {self.tool!r}")
        if not (words := _words(self.prefix)):
            raise ValueError(
                f"the prefix {self.prefix!r} must be a program and any first arguments, like 'git commit', "
                "with no operator, redirection, glob, expansion or assignment"
            )
        self.__dict__["_words"] = tuple(words)

    def _covers(self, call: RequestedCall) -> bool:
        return call.tool == self.tool and tuple(call.words or ())[: len(self._words)] == self._words

    def __str__(self) -> str:
        return f"every simple command of {json.dumps(self.tool)} that begins with {json.dumps(self._words)}"


class ExactCall(NamedTuple):
    tool: str
    args: str

    def _covers(self, call: RequestedCall) -> bool:
        return call.tool == self.tool and call.has(json.loads(self.args))

    def __str__(self) -> str:
        return f"every call of {json.dumps(self.tool)} with exactly these arguments"


@dataclass(frozen=True)
class EveryWrite:
    tool: str

    def _covers(self, call: RequestedCall) -> bool:
        return (call.tool, call.permission) == (self.tool, "write")

    def __str__(self) -> str:
        return f"every write by {json.dumps(self.tool)}, with any arguments"


Grant = CommandPrefix | ExactCall | EveryWrite


def grant_for_always(call: RequestedCall) -> Grant:
    """What an answer of "always" allows. For a destructive call, it is only that exact call."""
    return EveryWrite(call.tool) if call.permission == "write" else ExactCall(call.tool, canonical(call.args))


def _words(line: str) -> list[str] | None:
    words = simple_command(line) if _UNSAFE.isdisjoint(line) else None
    return words if words and words[0] and "=" not in words[0] else None
