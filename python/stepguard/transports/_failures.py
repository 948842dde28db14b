"""Tells a failure that cost nothing from one that may have been billed."""

from __future__ import annotations

from collections.abc import Iterator

# These mean that a client or proxy gave up waiting. The model may have gone on, and may be billed.
_TIMEOUT_STATUSES = frozenset({408, 499, 504, 524})
# Errors that occur before anything is sent. They are matched by name, so that no HTTP library is imported.
_BEFORE_SENDING = frozenset(
    {
        "ClientConnectorError",
        "ConnectError",
        "ConnectTimeout",
        "ConnectionRefusedError",
        "DefaultCredentialsError",
        "InvalidURL",
        "LocalProtocolError",
        "PoolTimeout",
        "ProxyError",
        "RefreshError",
        "UnsupportedProtocol",
    }
)
_LONGEST_CHAIN = 8


class StatusError(Exception):
    """An error status, as a call's span records it."""

    def __init__(self, status_code: int) -> None:
        super().__init__(f"the provider answered with status {status_code}")
        self.status_code = status_code


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is not None:
            yield error
            error = error.__cause__


def never_connected(error: BaseException) -> bool:
    """Whether a client gave up before it could send anything."""
    return any(kind.__name__ in _BEFORE_SENDING for cause in _causes(error) for kind in type(cause).__mro__)


def cost_nothing(error: BaseException) -> bool:
    """Whether an SDK's error shows that its request was rejected or never sent."""
    # An SDK raises these about a request that it cannot build. Their subclasses can be about a reply.
    if type(error) in (TypeError, ValueError, UnicodeEncodeError):
        return error.__cause__ is None
    status = next(filter(None, map(_status, _causes(error))), None)
    return never_connected(error) if status is None else status not in _TIMEOUT_STATUSES


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    for holder, name in (error, "status_code"), (response, "status_code"), (error, "code"):
        status = getattr(holder, name, None)
        if isinstance(status, int) and 300 <= status < 600:
            return status
    return None
