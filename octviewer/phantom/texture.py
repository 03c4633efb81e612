"""Tissue texture: fine heterogeneity within the layers, and the choroidal vessels."""

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.phantom.random_fields import interpolate_lattice_plane, sample_lattice

_COLUMNS = 768
_COLUMN_MM = 0.012
_ROW_UM = 5.0
_RETINA_ROWS = 160
_CHOROID_ROWS = 48
_SCLERA_ROWS = 96


def generate_texture(seed: int, y_mm: float) -> Float32Array:
    """Return the log of the relative backscatter at `y_mm`, flattened along Bruch's membrane."""

    def sample_field(
        name: str, rows: int, cell_rows: float, cell_x_mm: float, cell_y_mm: float
    ) -> Float32Array:
        shape = round(rows / cell_rows), round(_COLUMNS * _COLUMN_MM / cell_x_mm)
        knots = interpolate_lattice_plane(sample_lattice(seed, name, 8, *shape), y_mm / cell_y_mm)
        return np.asarray(cv2.resize(knots, (_COLUMNS, rows), interpolation=cv2.INTER_CUBIC))

    rows = _RETINA_ROWS + _CHOROID_ROWS + _SCLERA_ROWS
    fine = sample_field("mottle", rows, 2, 0.028, 0.11)
    texture = (
        0.75 * fine + 0.18 * (fine * fine - 1) + 0.4 * sample_field("patches", rows, 5, 0.13, 0.23)
    )
    # Capillaries lie next to Bruch's membrane, then Sattler's vessels, then Haller's large ones.
    depth = np.linspace(0, 1, _CHOROID_ROWS, dtype=np.float32)[:, None]
    small = np.minimum(6 * depth, 1) * (1 - 0.7 * depth)
    large = np.clip(2.6 * depth - 0.3, 0, 1) * np.minimum(6 * (1 - depth), 1)
    lumens = 0.75 * small * np.tanh(sample_field("Sattler", _CHOROID_ROWS, 4.5, 0.055, 0.37))
    lumens += large * np.tanh(1.2 * sample_field("Haller", _CHOROID_ROWS, 17, 0.16, 0.83) - 0.3)
    choroid = np.s_[_RETINA_ROWS : _RETINA_ROWS + _CHOROID_ROWS]
    texture[choroid] = 0.3 * fine[choroid] - 1.3 * lumens - 0.6 * large
    sclera = texture[-_SCLERA_ROWS:]
    return np.vstack([texture, sclera[::-1], sclera])  # deeper tissue has no texture


def warp_texture(
    texture: Float32Array,
    x_mm: np.ndarray,
    depth_um: Float32Array,
    bruch_um: np.ndarray,
    choroid_um: np.ndarray,
) -> Float32Array:
    """Resample `texture` onto the image grid, stretched to the choroid's thickness."""
    offset_um = depth_um[:, None] - bruch_um.astype(np.float32)
    rows_per_um = (_CHOROID_ROWS / np.maximum(choroid_um, 50)).astype(np.float32)
    # The retina's rows have a fixed height, and are mirrored far above the membrane.
    row = np.maximum(offset_um, 0)
    row *= rows_per_um - np.float32(1 / _ROW_UM)
    row = np.abs(cv2.addWeighted(row, 1, offset_um, 1 / _ROW_UM, _RETINA_ROWS))
    column = np.empty_like(row)
    column[:] = (x_mm / _COLUMN_MM + _COLUMNS / 2) % (_COLUMNS - 1)
    return np.asarray(cv2.remap(texture, column, row, cv2.INTER_LINEAR, None, cv2.BORDER_CONSTANT))
