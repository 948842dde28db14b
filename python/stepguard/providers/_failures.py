"""Tells a failure that cost nothing from one that may have been billed."""

from __future__ import annotations

# Someone gave up waiting, which does not stop the model.
_TIMEOUT_STATUSES = frozenset({408, 499, 504, 524})
# By name, as each SDK may run on several HTTP libraries and none is imported here.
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
    """An error status that an SDK has not turned into its own exception yet."""

    def __init__(self, status_code: int) -> None:
        super().__init__(f"the provider answered with status {status_code}")
        self.status_code = status_code


def cost_nothing(error: BaseException) -> bool:
    """Whether the request was surely rejected or never sent."""
    # An SDK raises these about a request that it cannot build. Their subclasses can be about a reply.
    if type(error) in (TypeError, ValueError, UnicodeEncodeError):
        return error.__cause__ is None
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if cause is None:
            break
        if (status := _status(cause)) is not None:
            return status not in _TIMEOUT_STATUSES
        if any(kind.__name__ in _BEFORE_SENDING for kind in type(cause).__mro__):
            return True
        cause = cause.__cause__
    return False


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    for holder, name in (error, "status_code"), (response, "status_code"), (error, "code"):
        status = getattr(holder, name, None)
        if isinstance(status, int) and 300 <= status < 600:
            return status
    return None
