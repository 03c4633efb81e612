"""The geometry of the scale bar, shared by the window and the report."""

from typing import NamedTuple

import numpy as np

_LENGTHS_UM = (20, 50, 100, 200, 500, 1000)


class ScaleBar(NamedTuple):
    points: np.ndarray
    """An L-shaped polyline: three (x, y) offsets from its corner in pixels, with y down."""
    label: str


def layout_scale_bar(
    x_px_per_um: float, y_px_per_um: float, max_length_px: float = 90
) -> ScaleBar | None:
    """Both arms span the same distance. A scale of 0 is unknown: None if both are."""
    max_px_per_um = max(x_px_per_um, y_px_per_um)
    if not max_px_per_um:
        return None
    fitting = [length for length in _LENGTHS_UM if length * max_px_per_um <= max_length_px]
    length_um = max(fitting, default=_LENGTHS_UM[0])
    points = np.array([(0, -y_px_per_um), (0, 0), (x_px_per_um, 0)]) * length_um
    return ScaleBar(points, f"{length_um} µm")
