"""The types that every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array

# eyepy's fit to the display transform of Heidelberg's HEYEX exports.
_HEYEX_FLOOR = np.float32(2.44e-4)
_HEYEX_OFFSET = 8.3
_HEYEX_RANGE = 8.285


def apply_heyex_transform(intensity: Float32Array) -> Float32Array:
    """Convert linear `intensity` to display values from 0 to 1."""
    return (np.log(intensity + _HEYEX_FLOOR) + _HEYEX_OFFSET) / _HEYEX_RANGE


def invert_heyex_transform(image: Float32Array) -> Float32Array:
    """Convert display values from 0 to 1 to linear intensity."""
    return np.exp(_HEYEX_RANGE * image - _HEYEX_OFFSET) - _HEYEX_FLOOR


@dataclass(frozen=True)
class BScan:
    """One upright image: the stored `values`, and the levels that map them to grayscale."""

    values: np.ndarray
    black_level: float
    white_level: float
    color_mask: BoolArray | None = None
    """The pixels that were colored before conversion. None if the image was grayscale."""
    intensity_scale: Literal["linear", "heyex"] | None = None
    """The scale of `values`, if the format specifies it."""
    source_values: np.ndarray | None = None
    """The file's luminance, if `values` were estimated from false color. It is what is hashed."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def to_float32(self) -> Float32Array:
        """Return display values from 0 to 1. Linear intensity gets the HEYEX transform."""
        level_range = self.white_level - self.black_level
        scaled = (self.values.astype(np.float32) - self.black_level) / level_range
        if self.intensity_scale == "linear":
            scaled = apply_heyex_transform(np.maximum(scaled, 0))
        return np.clip(scaled, 0, 1, dtype=np.float32)

    def to_uint8(self) -> UInt8Array:
        """Return display values from 0 to 255."""
        if self.values.dtype == np.uint8 and (self.black_level, self.white_level) == (0, 255):
            return self.values
        return np.rint(self.to_float32() * 255).astype(np.uint8)


class Laterality(StrEnum):
    RIGHT = "OD"
    LEFT = "OS"


class ScanPattern(StrEnum):
    LINE = "line"
    CIRCLE = "circle"
    RADIAL = "radial"
    VOLUME = "volume"
    """A raster of parallel B-scans, horizontal unless their positions differ."""
    VERTICAL = "vertical"
    """A raster of vertical B-scans whose positions are unknown."""
    CROSS = "cross"
    """B-scans in two directions."""
    LINES = "lines"
    """Several B-scans that do not form an evenly spaced raster."""
    DISC = "disc"
    """A raster or radial scan of the optic disc."""


@dataclass(frozen=True, repr=False)  # keeps identifiers out of logs and tracebacks
class Patient:
    """The field names are keys in the output of `info --identifiers`."""

    id: str = ""
    family_name: str = ""
    given_name: str = ""
    born: date | None = None
    sex: str = ""
    """`F`, `M` or empty."""


class ScanLine(NamedTuple):
    """The first and last A-scan as (x, y), from the top left corner of the fundus image.

    x runs right and y down, as the examiner sees the eye. For a circle, `end_mm` is the center.
    """

    start_mm: tuple[float, float]
    end_mm: tuple[float, float]


class RelativeLines(NamedTuple):
    """Scan lines in a unit of unknown length, such as degrees or fundus image pixels."""

    lines: tuple[ScanLine, ...]
    is_isotropic: bool
    """Whether the unit is known to have the same length along x and y."""


def build_raster_lines(
    width: int, count: int, lateral_um: float, slice_um: float
) -> tuple[ScanLine, ...]:
    """Return `count` horizontal lines, the first at the top."""
    heights_mm = (index * slice_um / 1000 for index in range(count))
    return tuple(ScanLine((0, y), ((width - 1) * lateral_um / 1000, y)) for y in heights_mm)


@dataclass(frozen=True)
class FundusImage:
    image: UInt8Array
    size_mm: tuple[float, float] | None
    """Width and height. None if the scan lines are not registered to `image`."""


class V1Series(NamedTuple):
    """The series that release 0.3.0 read for a volume, under which it stored annotations."""

    key: str | None
    bscan_indices: tuple[int | None, ...]
    """The current index of each of its B-scans. None if the volume does not contain it."""


@dataclass(frozen=True)
class Volume:
    """A sequence of B-scans, decoded on demand. Metadata that the file lacks is None."""

    path: Path
    format: str
    bscan_count: int
    width: int
    height: int
    read_bscan: Callable[[int], BScan]
    """Takes a B-scan index. Raises ScanError if that B-scan is missing or corrupt."""
    first_frame: int = 0
    """The frame number of B-scan 0. Frames are numbered consecutively across a file's volumes."""
    laterality: Laterality | None = None
    acquisition_date: date | None = None
    patient: Patient = Patient()
    axial_um: float | None = None
    lateral_um: float | None = None
    slice_um: float | None = None
    """The B-scan spacing, for files that specify it instead of positions."""
    pattern: ScanPattern | None = None
    scan_lines: tuple[ScanLine, ...] | None = None
    """One per B-scan."""
    relative_lines: RelativeLines | None = None
    """One per B-scan. `calibrate_volume` converts them to `scan_lines`."""
    bottom_first: bool | None = None
    """Whether B-scans without positions run from inferior to superior."""
    is_order_assumed: bool = False
    """Whether `scan_lines` were built for an unknown order: superior and inferior are unknown."""
    notes: tuple[str, ...] = ()
    """Messages for the user about the geometry, such as an ignored or overridden spacing."""
    read_fundus: Callable[[], FundusImage] | None = None
    bscan_paths: tuple[Path, ...] | None = None
    """One per B-scan, if the pixels are not stored in `path`."""
    study_uid: str | None = None
    """The DICOM Study Instance UID, so that an export joins the source's study."""
    read_boundaries: Callable[[int], dict[str, Float32Array]] | None = None
    """Returns the scanner's `ILM`, `BM` and `RNFL` of a B-scan: a row per column, or NaN."""
    v1_series: V1Series | None = None
    """None if release 0.3.0 read the same B-scans at the same indices."""

    def get_bscan_path(self, index: int) -> Path | None:
        """Return the file with the pixels of B-scan `index`, if that is not `path`."""
        return self.bscan_paths[index] if self.bscan_paths else None
