"""Reads a body that is produced as it is sent, but only for as long as it may be a model call's."""

from __future__ import annotations

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping

_OBJECT = re.compile(rb"\s*(\{|\Z)")
_MODEL_FIELD = re.compile(
    rb'"(model|messages|contents|input|instances|instructions|prompt|requests|system\w*|tools)"\s*:'
)
#: A model call names one of its fields within this many bytes.
_OPENING = 1 << 16
#: No provider takes a larger call.
_LARGEST = 1 << 26


def is_model_form(path: str, fields: Mapping[str, object]) -> bool:
    """Whether a multipart form holds the requests of a batch, or a model's sound, images or video."""
    if path.rstrip("/").endswith("/files"):
        return fields.get("purpose") in ("batch", b"batch")
    is_media = any(word in path for word in ("/audio/", "/images/", "/videos"))
    return is_media and (
        "model" in fields or "prompt" in fields or "/deployments/" in path or "/variations" in path
    )


class Upload:
    """`read` gives the whole body, or else nothing. Iterating then gives the chunks just as they came.

    With `is_wanted`, the body is read whatever it looks like.
    """

    is_whole = False

    def __init__(self, is_wanted: bool = False) -> None:
        self._is_wanted, self._size, self._opening = is_wanted, 0, b""
        self._chunks: list[bytes] = []

    def _take(self, chunk: bytes) -> bool:
        """Keeps a chunk. Returns False once the body is clearly no model call, or is too large."""
        # The producer may fill the same buffer again.
        self._chunks.append(bytes(chunk))
        self._size += len(chunk)
        if self._is_wanted or len(self._opening) == _OPENING:
            return self._is_wanted or self._size <= _LARGEST
        self._opening += chunk[: _OPENING - len(self._opening)]
        if len(self._opening) == _OPENING and not _MODEL_FIELD.search(self._opening):
            return False
        return _OBJECT.match(self._opening) is not None

    def _whole(self) -> bytes:
        self.is_whole = True
        return b"".join(self._chunks)

    def read(self, body: Iterable[bytes]) -> bytes:
        self._rest = iter(body)
        return self._whole() if all(map(self._take, self._rest)) else b""

    async def aread(self, body: AsyncIterable[bytes]) -> bytes:
        self._async_rest = aiter(body)
        async for chunk in self._async_rest:
            if not self._take(chunk):
                return b""
        return self._whole()

    def __iter__(self) -> Iterator[bytes]:
        # A transport may send a form twice, so what has been read is kept.
        yield from self._chunks
        yield from self._rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._chunks:
            yield chunk
        async for chunk in self._async_rest:
            yield chunk
