"""Runs at the start of every Python child of a guarded process, which puts this folder on PYTHONPATH.

Any interpreter may run this file, so it keeps to what Python 2 understands.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_hook = None
try:
    if sys.hexversion >= 0x030A0000:
        __import__("_await_client")
        _hook = sys.modules.pop("_await_client").ClientImportHook()
finally:
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

# The interpreter's own sitecustomize, which this one has hidden, runs now and takes its place.
_this = sys.modules.pop("sitecustomize", None)
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    if _this is not None:
        sys.modules.setdefault("sitecustomize", _this)
    if _hook is not None:
        _hook.start()
