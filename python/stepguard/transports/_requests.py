"""What a transport must know of a request before it changes the body, a header or a timeout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepguard.transports._sdk_calls import current_sdk_call

_DIGESTS = "content-digest", "content-md5", "digest", "signature", "x-amz-content-sha256"


def is_signed(url: str, header: Callable[[str], str | None]) -> bool:
    """Whether a signature or a digest covers the request, so that the server would reject an edit."""
    return has_aws_signature(header) or "X-Amz-Signature=" in url or any(map(header, _DIGESTS))


def has_aws_signature(header: Callable[[str], str | None]) -> bool:
    return (header("authorization") or "").startswith("AWS4-")


def signing(url: str, header: Callable[[str], str | None]) -> tuple[bool, Callable[[bytes], Any] | None]:
    """Whether a request may be edited, and the `SdkCall.rebuild` that an edit must then go through."""
    if has_aws_signature(header) and (sdk_call := current_sdk_call()) and sdk_call.rebuild:
        return True, sdk_call.rebuild
    return not is_signed(url, header), None


def text(value: object) -> str:
    """The name or value of a header, which some clients take as bytes too."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def lowered(timeout: float | None, seconds_left: float) -> float:
    # A timeout of zero means a socket that never blocks, and a timer may go off a little early.
    seconds = seconds_left + 0.002
    return seconds if timeout is None else min(timeout, seconds)
