"""Warns of guards that a run of someone else's making puts out of use."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from stepguard.run import Run, lineage


class IdleGuards:
    """Names, once, those of some guards that have none of their class in a run or above it."""

    def __init__(self, guards: Iterable[object]) -> None:
        self._classes = dict.fromkeys(map(type, guards))

    def __call__(self, run: Run) -> None:
        if not self._classes:
            return
        active = {type(guard) for each in lineage(run) for guard in each.guards}
        if idle := [kind.__name__ for kind in self._classes if kind not in active]:
            self._classes = {}
            warnings.warn(
                f"{', '.join(idle)} will not see this call: inside a run, that run's guards take the place "
                "of a tracer's or a registry's. List them in the run or the agent too.",
                RuntimeWarning,
                stacklevel=2,
            )
