"""An HTTP proxy that meters the model calls of programs that cannot be patched. Nothing here is public."""

import importlib.util

from stepguard._extras import needs_extra


def require_extra() -> None:
    """Raises `ImportError` if the gateway's packages are missing. Importing them would delay the command."""
    with needs_extra("gateway", "the gateway, which also guards any command that is not a Python script,"):
        for name in "aiohttp", "zstandard":
            if importlib.util.find_spec(name) is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
