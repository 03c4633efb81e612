"""Type aliases for NumPy arrays, and run detection in a mask."""

import numpy as np
from numpy.typing import NDArray

UInt8Array = NDArray[np.uint8]
Float32Array = NDArray[np.float32]
BoolArray = NDArray[np.bool_]


def find_runs(mask: BoolArray) -> list[slice]:
    """Return the runs of consecutive True values in the 1-D `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
