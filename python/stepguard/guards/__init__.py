"""The built-in guards, and what a custom one needs."""

from stepguard import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stepguard._stubs.guards import *  # noqa: F403
    from stepguard._stubs.stream import *  # noqa: F403
    from stepguard.guards._custom import AgentState as AgentState
    from stepguard.guards._custom import BaseGuard as BaseGuard
else:
    _NATIVE = [*_core.GUARD_NAMES, "default_guards"]
    globals().update({name: getattr(_core, name) for name in _NATIVE})
    __all__ = sorted(["AgentState", "BaseGuard", *_NATIVE])

    def __getattr__(name):
        # AgentState and BaseGuard load lazily, since `dataclasses` and `logging` are slow to import.
        if name in __all__:
            return getattr(__import__("stepguard.guards._custom", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
