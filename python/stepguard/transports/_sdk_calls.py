"""Tracks which SDK method is sending the current request, so that its transport and its wrapper can talk."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepguard.errors import BudgetExceeded
    from stepguard.transports._patches import Patch


class Refused(BaseException):
    """Carries our error up through an SDK, which would retry an `Exception` and wrap it in one of its own."""

    def __init__(self, error: Exception) -> None:
        # The message is left out, since a library may search it for words like "rate limit" and retry.
        super().__init__()
        self.error = error


class SdkCall:
    """A call of a patched SDK's method. Requests made inside `with` use that SDK's meter."""

    #: Set if our output cap has cut the reply short. The SDK's wrapper raises it, with the SDK's own reply.
    cut_short: BudgetExceeded | None = None
    #: Signs an edited request again, and may be async. Without it, none is edited once signed.
    sign: Callable[[Any], object] | None = None
    #: For botocore: makes and signs the request anew around an edited body. It is async if the SDK is.
    rebuild: Callable[[bytes], Any] | None = None
    #: Whether a library such as LiteLLM makes the call. It must not see our error, nor cache a cut reply.
    is_in_retrying_library = False

    def __init__(self, patch: Patch) -> None:
        self.patch: Patch | None = patch

    def __enter__(self) -> SdkCall:
        self.is_in_retrying_library = self.is_in_retrying_library or _is_in_retrying_library()
        self._token = _sdk_call.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A task that began inside keeps a copy of the context.
        self.patch = self.sign = self.rebuild = None
        if _sdk_call.get() is self:
            _sdk_call.reset(self._token)
        if isinstance(error, Refused) and not _is_in_retrying_library():
            raise error.error from error.error.__cause__


_sdk_call: ContextVar[SdkCall | None] = ContextVar("stepguard.sdk_call", default=None)


def current_sdk_call() -> SdkCall | None:
    call = _sdk_call.get()
    return call if call is not None and call.patch is not None else None


def _is_in_retrying_library() -> bool:
    call = current_sdk_call()
    return call is not None and call.is_in_retrying_library
