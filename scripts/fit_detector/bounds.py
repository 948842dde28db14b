"""The range within which each weight is fitted.

Each signal has a range for what it adds, and one for the share of the score that it keeps. The ranges hold
what recorded runs are too few or too short to teach: that no signal decides alone, that progress always wears
the score down, and that an exact repeat ends.
"""

import numpy as np

from stepguard._core import DescribedRun

SIGNALS = [name for names in DescribedRun.SIGNALS for name in names]

EVIDENCE = ((0, 0.35), (0.8, 1))
PROGRESS = ((0, 0), (0.6, 0.95))
RANGES = {
    "New": PROGRESS,
    "Changed": ((0, 0), (0.3, 0.95)),
    "Failure": PROGRESS,
    "Receipt": PROGRESS,
    "Renumbered": ((0, 0), (0.93, 0.97)),
    "Second": ((0, 0.12), (0.8, 1)),
    "Excused": ((0, 0.02), (0.8, 0.95)),
    "Stalled": ((0, 0.1), (1, 1)),
    "UnchangedView": ((0.16, 0.2), (1, 1)),
    "Item": ((0, 0.02), (0.8, 0.92)),
    "Repeat": ((0.125, 0.25), (1, 1)),
    "RepeatBetweenReads": ((0, 0.25), (1, 1)),
    "Reworded": ((0, 0.2), (1, 1)),
    "PerhapsWaiting": ((0.04, 0.04), (1, 1)),
    "Idle": ((0.05, 0.05), (1, 1)),
    "Revisit": ((0, 0.2), (1, 1)),
    "Resent": ((0, 0.35), (1, 1)),
    "Discovery": PROGRESS,
    "Other": PROGRESS,
}
# Each has a row for each signal, with its `add` and its `keep`.
LOW, HIGH = np.array([RANGES.get(name, EVIDENCE) for name in SIGNALS], float).transpose(2, 0, 1)
