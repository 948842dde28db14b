"""A durable, hash-chained record of what an agent did."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from stepguard import _checks
from stepguard._core import AuditChain, verify_audit_chain
from stepguard.errors import ToolDenied

_opened: set[Path] = set()


def opened_logs() -> set[Path]:
    """The paths of the audit logs that this process has opened. Workspaces refuse to write to them."""
    return _opened.copy()


class AuditLog:
    """An append-only, hash-chained log in JSON Lines. Threads and processes can share one file.

    Args:
        path: The file. It is created with mode 0600 if it is missing, and appended to otherwise.
        key: A secret that makes each hash an HMAC, so that nobody without the key can rewrite the chain.
        max_data_bytes: A record's data is cut to about this size, which may be 4 MiB at most.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, key: bytes | str | None = None, max_data_bytes: int = 1 << 20
    ) -> None:
        self._max_data_bytes = _checks.count("max_data_bytes", max_data_bytes, most=4 << 20)
        self._key = _key_bytes(key)
        self.path = Path(path).resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._chain = AuditChain(self.path, self._key)
        _opened.add(self.path)

    def append(self, kind: str, data: object = None) -> str:
        """Redacts `data`, and returns the record's hash once the record is on disk.

        Raises:
            ToolDenied: It could not be written, so the action that it describes must not go ahead.
        """
        if not isinstance(kind, str) or not kind:
            raise TypeError(f"kind must be a non-empty string, not {kind!r}")
        try:
            return self._chain.append(kind, data, self._max_data_bytes)
        except (OSError, ValueError) as problem:
            message = f"The audit log cannot be written, so nothing may run: {problem}"
            raise ToolDenied(message, guard="AuditLog", code="audit_failed") from problem

    @property
    def head(self) -> str | None:
        """The hash of the last record. Save it elsewhere, so that verification can detect a truncated log."""
        return self._chain.head()

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return functools.partial(type(self), key=self._key, max_data_bytes=self._max_data_bytes), (self.path,)

    def __repr__(self) -> str:
        return f"AuditLog({str(self.path)!r})"


@dataclass(frozen=True)
class AuditReport:
    """The result of `verify_audit_log`. The object is truthy if the log is intact.

    Attributes:
        records: How many records are valid, counted from the first.
        torn_lines: How many lines a writer left unfinished, for example because it crashed.
        head: The hash of the last valid record.
        problem: Which record is the first bad one and what is wrong with it, or None.
    """

    records: int
    torn_lines: int
    head: str | None
    problem: str | None

    def __bool__(self) -> bool:
        return self.problem is None


def verify_audit_log(
    path: str | os.PathLike[str], *, key: bytes | str | None = None, head: str | None = None
) -> AuditReport:
    """Checks a log's whole hash chain. If `head` is given, the log must contain the record with that hash."""
    if head is not None and not re.fullmatch(r"\s*[0-9a-fA-F]{64}\s*", head):
        raise ValueError(f"a head hash is 64 hexadecimal digits, not {head[:80]!r}")
    return AuditReport(*verify_audit_chain(path, _key_bytes(key), bytes.fromhex(head) if head else None))


def _key_bytes(key: bytes | str | None) -> bytes | None:
    if key is not None and not key:
        raise ValueError("the audit key is empty; give a secret, or no key at all")
    return key.encode(errors="surrogateescape") if isinstance(key, str) else key
