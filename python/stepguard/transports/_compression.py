"""Lets the meter read a compressed body that the caller expects to get compressed."""

from __future__ import annotations

import zlib

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_GZIP_OR_ZLIB, _BARE_DEFLATE = 47, -15


def is_readable(encoding: str | None) -> bool:
    return (encoding or "").strip().lower() in ("", "identity", *_WINDOW_BITS)


def readable_among(accepted: str) -> str:
    """An Accept-Encoding header without the encodings that the standard library lacks."""
    offers = [offer for offer in accepted.split(",") if is_readable(offer.partition(";")[0])]
    return ",".join(offers).strip() or "identity"


class Recoding:
    """Decompresses a body for the meter with `decode`, and restores it for the caller with `encode`.

    The meter may remove an event from a stream, so a stream is compressed again. Any other body is passed on
    unchanged. So is a corrupt one, so that the client raises its own error.
    """

    def __init__(self, encoding: str | None, is_stream: bool = False) -> None:
        self._bits = bits = _WINDOW_BITS.get((encoding or "").strip().lower())
        self._compressor = zlib.compressobj(1, wbits=bits) if bits and is_stream else None
        self._decompressor: zlib._Decompress | None = None
        self._is_corrupt = False
        self._as_it_came = bytearray()

    def decode(self, chunk: bytes) -> bytes:
        if self._bits is None:
            return chunk
        try:
            plain = b"" if self._is_corrupt else self._decompress(chunk)
        except zlib.error:
            plain, self._is_corrupt, self._compressor = b"", True, None
        if self._compressor is None:
            self._as_it_came += chunk
        return plain

    def _decompress(self, chunk: bytes) -> bytes:
        pieces = []
        while chunk:
            if self._decompressor is None or self._decompressor.eof:
                # Some servers leave out the header that "deflate" calls for.
                is_bare = self._bits == zlib.MAX_WBITS and chunk[0] & 0x0F != zlib.DEFLATED
                self._decompressor = zlib.decompressobj(_BARE_DEFLATE if is_bare else _GZIP_OR_ZLIB)
            pieces.append(self._decompressor.decompress(chunk))
            chunk = self._decompressor.unused_data
        return b"".join(pieces)

    def encode(self, plain: bytes | None) -> bytes:
        """Takes None at the end of the body."""
        if self._bits is None:
            return plain or b""
        if self._compressor is None:
            chunk, self._as_it_came = bytes(self._as_it_came), bytearray()
            return chunk
        mode = zlib.Z_FINISH if plain is None else zlib.Z_SYNC_FLUSH
        return self._compressor.compress(plain or b"") + self._compressor.flush(mode)
