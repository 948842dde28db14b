"""How many iterations each run of the ReAct runner has finished.

An iteration is one step, which the runner reports. So a patch makes no step of a tool call that an earlier
iteration asked for.
"""

from weakref import WeakKeyDictionary

from stepguard._core import Run

iterations: WeakKeyDictionary[Run, int] = WeakKeyDictionary()
