"""Adapters for agent frameworks, one module each. Importing this package imports none of them."""

from __future__ import annotations


class _needs_extra:
    """Around a framework's imports: if one fails, the error says what to install."""

    def __init__(self, extra: str) -> None:
        self._extra = extra

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ImportError):
            raise ImportError(
                f"this adapter needs the {self._extra} extra, which is missing or too old ({error}). "
                f'Install it with: pip install --upgrade "stepguard[{self._extra}]"',
                name=error.name,
            ) from error
