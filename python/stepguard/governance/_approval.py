"""Which calls may run, and how a person is asked about the rest."""

from __future__ import annotations

import json
import threading
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stepguard import _checks
from stepguard.governance._arguments import canonical, freeze
from stepguard.governance._grants import Asked, CommandPrefix, ExactCall, Grant
from stepguard.governance._tool import Permission

Mode = Literal["read-only", "workspace-write", "prompt", "allow"]
Approver = Callable[["ApprovalRequest"], bool | Awaitable[bool]]

_GRANTED: dict[Mode, tuple[Permission, ...]] = {
    "read-only": ("read",),
    "prompt": ("read",),
    "workspace-write": ("read", "write"),
    "allow": ("read", "write", "destructive"),
}


@dataclass(frozen=True, eq=False)
class ApprovalRequest:
    """One call that waits for a decision. `True` approves this call and no other.

    `str(request)` shows all of it, with every control or invisible character escaped.

    Attributes:
        withdrawn: Set once an answer is no longer awaited, so that a prompt can close.
    """

    tool: str
    permission: Permission
    _frozen: str = field(repr=False)
    withdrawn: threading.Event = field(default_factory=threading.Event, repr=False)
    _defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # The registry's earlier answers of "always". They stand in for the prompt, never for the approver.
    _remembered: Sequence[Grant] = field(default=(), repr=False)
    # The "always", new or earlier, by which the prompt agreed. It counts only if the call is approved.
    _always: list[Grant] = field(default_factory=list, repr=False)

    @property
    def _call(self) -> Asked:
        return Asked(self.tool, self.permission, {**self._defaults, **self.args}, self._defaults)

    @property
    def args(self) -> dict[str, Any]:
        """A copy of the exact arguments, not redacted. Changing it changes nothing."""
        return dict(json.loads(self._frozen))

    def __str__(self) -> str:
        # ASCII alone: letters of other scripts can pass for others, or reorder the line.
        members = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in self.args.items()]
        return "\n".join([f"{json.dumps(self.tool)} ({self.permission})", *members])


class Decision(NamedTuple):
    approved: bool
    reason: str


@dataclass(frozen=True, init=False)
class ApprovalPolicy:
    """Which permissions need no approval, and who is asked about the others.

    Args:
        mode: `read-only` allows reads and denies the rest. `prompt` allows reads and asks about the rest.
            `workspace-write` allows reads and writes, and asks about destructive calls. `allow` never asks.
        preauthorized: Calls that never need asking: a tool's name, a `(name, exact arguments)` pair, or a
            `CommandPrefix`.
        approver: A sync or async function of an `ApprovalRequest`. Only `True` approves.
        timeout_seconds: How long an answer may take before the call is denied.
    """

    mode: Mode
    preauthorized: frozenset[str | ExactCall | CommandPrefix]
    approver: Approver | None
    timeout_seconds: float

    def __init__(
        self,
        mode: Mode = "prompt",
        *,
        preauthorized: Iterable[str | tuple[str, Mapping[str, Any] | str] | CommandPrefix] = (),
        approver: Approver | None = None,
        timeout_seconds: float = 300.0,
    ) -> None:
        if mode not in _GRANTED:
            raise ValueError(f"mode must be one of {typing.get_args(Mode)}, not {mode!r}")
        if approver is not None and not callable(approver):
            raise TypeError(f"approver must be a function, not {approver!r}")
        if isinstance(preauthorized, str | Mapping | CommandPrefix):
            raise TypeError(
                "preauthorized must be a list of tool names, (name, arguments) pairs and prefixes"
            )
        entries = frozenset(map(_preauthorization, preauthorized))
        if entries and mode == "read-only":
            raise ValueError("read-only mode makes no exceptions; use mode='prompt' without an approver")
        timeout = _checks.seconds("timeout_seconds", timeout_seconds)
        self.__dict__.update(mode=mode, preauthorized=entries, approver=approver, timeout_seconds=timeout)

    def _decide(self, call: Asked) -> Decision | None:
        """`None` if the approver must be asked."""
        if call.permission in _GRANTED[self.mode]:
            return Decision(True, f"{self.mode} mode allows it")
        if self.mode == "read-only":
            return Decision(False, "the policy's mode is read-only")
        for entry in self.preauthorized:
            if entry == call.tool if isinstance(entry, str) else entry._covers(call):
                scope = f", as is {entry}" if isinstance(entry, CommandPrefix) else ""
                return Decision(True, f"it is preauthorized{scope}")
        if self.approver is None:
            return Decision(False, "it needs approval, and the policy has no approver")
        return None


def _preauthorization(entry: object) -> str | ExactCall | CommandPrefix:
    match entry:
        case str() | CommandPrefix():
            return entry
        case (str() as name, Mapping() | str() as args):
            try:
                return ExactCall(name, canonical(json.loads(freeze(args))))
            except ValueError as problem:
                raise ValueError(f"the preauthorized arguments of {name} are invalid: {problem}") from None
    raise TypeError(
        f"a preauthorization is a tool's name, a (name, arguments) pair or a CommandPrefix, not {entry!r}"
    )
