"""The native module. Its types are declared by area, under `_stubs`."""

from stepguard._stubs.analysis import *  # noqa: F403
from stepguard._stubs.front_ends import *  # noqa: F403
from stepguard._stubs.governance import *  # noqa: F403
from stepguard._stubs.guard_support import *  # noqa: F403
from stepguard._stubs.guards import *  # noqa: F403
from stepguard._stubs.meter import *  # noqa: F403
from stepguard._stubs.prices import *  # noqa: F403
from stepguard._stubs.replay import *  # noqa: F403
from stepguard._stubs.run import *  # noqa: F403
from stepguard._stubs.stores import *  # noqa: F403
from stepguard._stubs.stream import *  # noqa: F403
from stepguard._stubs.tracing import *  # noqa: F403

__version__: str
STABLE_ABI: bool
