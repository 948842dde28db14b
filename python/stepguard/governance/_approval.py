"""The policy that says which tool calls may run, and which need approval."""

from __future__ import annotations

import json
import threading
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stepguard import _checks
from stepguard.governance._arguments import canonical, freeze
from stepguard.governance._grants import CommandPrefix, ExactCall, Grant, RequestedCall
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
    """A tool call that is waiting for approval. An approver that returns `True` approves only this call.

    `str(request)` shows the whole call, with every control or invisible character escaped.

    Attributes:
        withdrawn: An event that is set when the answer is no longer needed, so that a prompt can close.
    """

    tool: str
    permission: Permission
    _frozen: str = field(repr=False)
    withdrawn: threading.Event = field(default_factory=threading.Event, repr=False)
    _defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # What earlier answers of "always" allow. They skip the terminal prompt, but the approver is still called.
    _remembered: Sequence[Grant] = field(default=(), repr=False)
    # The grant under which the terminal prompt agreed, if any. It is kept only if the approver then approves.
    _always: list[Grant] = field(default_factory=list, repr=False)

    @property
    def _call(self) -> RequestedCall:
        return RequestedCall(self.tool, self.permission, {**self._defaults, **self.args}, self._defaults)

    @property
    def args(self) -> dict[str, Any]:
        """A copy of the call's exact arguments, without redaction. Changing it does not affect the call."""
        return dict(json.loads(self._frozen))

    def __str__(self) -> str:
        # The text is pure ASCII, since other characters can imitate letters or reorder the line.
        members = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in self.args.items()]
        return "\n".join([f"{json.dumps(self.tool)} ({self.permission})", *members])


class Decision(NamedTuple):
    approved: bool
    reason: str


@dataclass(frozen=True, init=False)
class ApprovalPolicy:
    """Says which tool calls may run without approval, and who is asked about the others.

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

    def _decide(self, call: RequestedCall) -> Decision | None:
        """Decides a call by the policy alone. Returns None if the approver must be asked."""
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
