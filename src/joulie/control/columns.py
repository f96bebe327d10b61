"""Types of fleet-wide snapshots: one array entry per node, and NaN where a figure is unknown."""

from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]


class NodeClass(IntEnum):
    """A twin's `schedulableClass`, which is the name in lower case."""

    UNKNOWN = 0
    PERFORMANCE = 1
    ECO = 2
    DRAINING = 3
