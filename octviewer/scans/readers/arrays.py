"""Logic shared by the array formats: axis order, label masks and raw pixel data."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np

from octviewer.scans import header_fields
from octviewer.scans.directories import get_file_signature
from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.pixels import MIN_SIDE, build_bscan, check_frame_count, check_image_size
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, ScanPattern, Volume

EXPECTED_SHAPE = f"numbers as B-scans × rows × columns, with at least {MIN_SIDE} rows and columns"
MAX_COMPRESSION_RATIO = 1100  # deflate's limit is 1032 to 1
MAX_DECODED_BYTES = 2 * 2**30
_MAX_LABEL = 32
_ANNOTATION_NAME = re.compile(r"mask|label|seg|layer|manual|reference|annot|truth|(\b|_)gt", re.I)
_decode_lock = Lock()


class ArrayLayout(NamedTuple):
    """An array in NumPy's order: optional B-scans, rows, columns, and optional color channels."""

    bscan_count: int
    width: int
    height: int
    is_volume: bool

    def validate(self) -> None:
        check_image_size(self.width, self.height)
        check_frame_count(self.bscan_count)

    def read_samples(self, array: Any, index: int) -> np.ndarray:
        return np.array(array[index] if self.is_volume else array[...])


def infer_layout(shape: tuple[int, ...], dtype: np.dtype) -> ArrayLayout | None:
    """Return None if an array of `shape` and `dtype` cannot hold B-scans."""
    sides = shape[:-1] if len(shape) > 2 and shape[-1] in (1, 3, 4) else shape
    if dtype.kind not in "uif" or len(sides) not in (2, 3) or not all(sides):
        return None
    if min(sides[-2:]) < MIN_SIDE:
        return None
    is_volume = len(sides) == 3
    return ArrayLayout(sides[0] if is_volume else 1, sides[-1], sides[-2], is_volume)


def has_annotation_name(name: str) -> bool:
    return bool(_ANNOTATION_NAME.search(name))


def reject_label_mask(samples: np.ndarray, name: str) -> None:
    """Raise NoScansError if `samples`, one slice of the array called `name`, are class labels."""
    with np.errstate(invalid="ignore"):
        sample = samples[::2, ::2]
        values = np.unique(sample[np.isfinite(sample)])
    if len(values) > _MAX_LABEL:
        return
    is_labeled = len(values) > 1 and set(values.tolist()) <= {*range(_MAX_LABEL), 255}
    if is_labeled or has_annotation_name(name):
        raise NoScansError("a label mask, not a scan")


def build_grid_volume(
    path: Path,
    format: Format,
    load_array: Callable[[], np.ndarray],
    spacing_mm: Sequence[float | None] = (),
    *,
    name: str = "",
    has_channels: bool = False,
) -> Volume:
    """Build a volume from an array whose axes may be in any order.

    The conventional order is B-scans, rows, columns, and `spacing_mm` follows the array's axes.
    Another axis indexes the B-scans if its spacing is much larger, or without spacings, if it is
    much shorter. Rows and columns are swapped if the retinal layers would be vertical.
    """
    array = load_array()
    shape = array.shape[:-1] if has_channels else array.shape
    padding = 3 - len(shape)
    grid_shape = (1,) * padding + array.shape
    if array.dtype.kind not in "uif" or padding not in (0, 1) or not all(shape):
        raise NoScansError(
            f"an array of shape {shape} and type {array.dtype.name}: B-scans need {EXPECTED_SHAPE}"
        )
    spacing_um = [header_fields.parse_spacing_um(value) for value in spacing_mm]
    spacing_um = [None] * (3 - len(spacing_um)) + spacing_um
    bscan_axis = _find_bscan_axis(grid_shape[:3], spacing_um)
    row_axis, column_axis = (axis for axis in range(3) if axis != bscan_axis)
    if min(grid_shape[row_axis], grid_shape[column_axis]) < MIN_SIDE:
        raise NoScansError(f"an array of shape {shape}: B-scans need {EXPECTED_SHAPE}")
    check_image_size(grid_shape[column_axis], grid_shape[row_axis])
    check_frame_count(count := grid_shape[bscan_axis])

    def read_samples(index: int) -> np.ndarray:
        return np.array(np.moveaxis(load_array().reshape(grid_shape), bscan_axis, 0)[index])

    middle = read_samples(count // 2)
    reject_label_mask(middle, name or path.name)
    is_transposed = _is_transposed(middle, spacing_um[row_axis], spacing_um[column_axis])
    if is_transposed:
        row_axis, column_axis = column_axis, row_axis

    def read_bscan(index: int) -> BScan:
        samples = read_samples(index)
        return build_bscan(samples.swapaxes(0, 1) if is_transposed else samples)

    slice_um = spacing_um[bscan_axis] if count > 1 else None
    return Volume(
        path,
        format,
        count,
        grid_shape[column_axis],
        grid_shape[row_axis],
        read_bscan,
        axial_um=spacing_um[row_axis],
        lateral_um=spacing_um[column_axis],
        slice_um=slice_um,
        pattern=ScanPattern.VOLUME if slice_um else None,
    )


def decode_cached[T](decode: Callable[..., T], path: Path, *arguments: object) -> T:
    """Call `decode(path, *arguments)` once, for formats that can only be decoded as a whole."""
    with _decode_lock:
        return _decode(decode, path, get_file_signature(path), *arguments)


def check_decoded_size(size: int) -> None:
    if size > MAX_DECODED_BYTES:
        raise ScanError(
            f"too large: {size >> 20} MiB when decoded, and the limit is {MAX_DECODED_BYTES >> 20}"
        )


def resolve_data_file(header_path: Path, name: str) -> Path:
    """Return the data file that a detached header names, which must be in the same directory."""
    path = header_path.with_name(re.split(r"[/\\]", name)[-1])
    if not path.is_file():
        raise ScanError(f"its data file {path.name} is missing")
    directories = {header_path.parent.resolve(), header_path.resolve().parent}
    if Path(os.path.realpath(path)).parent not in directories:
        raise ScanError(f"{path.name} is a link to a file outside the header's directory")
    return path


def load_raw_array(
    path: Path,
    offset: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    compression: Literal["gzip", "zlib"] | None = None,
) -> np.ndarray:
    """Memory-map or decompress a C-ordered array. For gzip, `offset` is in the inflated data."""
    if min(offset + 1, *shape) < 1:
        raise ScanError("corrupt: its header has invalid sizes")
    size = dtype.itemsize * math.prod(shape)
    stored_size = path.stat().st_size * (MAX_COMPRESSION_RATIO if compression else 1)
    if offset + size > stored_size:
        raise ScanError(f"truncated or corrupt: {path.name} has fewer than {size} bytes of pixels")
    if not compression:
        return np.memmap(path, dtype, "r", offset, shape)
    check_decoded_size(offset + size)
    data = decode_cached(_inflate, path, compression, offset, size)
    return np.frombuffer(data, dtype).reshape(shape)


@lru_cache(maxsize=2)
def _decode(decode: Callable[..., Any], path: Path, _signature: object, *arguments: object) -> Any:
    return decode(path, *arguments)


def _inflate(path: Path, compression: str, offset: int, size: int) -> bytes:
    """Request one extra byte, so that the end of the stream and its checksum are verified."""
    if compression == "gzip":
        with gzip.open(path) as stream:
            stream.seek(offset)
            data = stream.read(size + 1)
    else:
        with path.open("rb") as file:
            file.seek(offset)
            data = zlib.decompressobj(wbits=47).decompress(file.read(), size + 1)
    if len(data) != size:
        raise ScanError(f"truncated or corrupt: its pixels do not decompress to {size} bytes")
    return data


def _find_bscan_axis(shape: Sequence[int], spacing_um: Sequence[float | None]) -> int:
    if all(spacing_um) and min(shape) >= MIN_SIDE:
        spacing = np.array(spacing_um)
        return int(spacing.argmax()) if spacing.max() > 1.5 * spacing[0] else 0
    shortest = int(np.argmin(shape))
    return shortest if shape[shortest] < max(0.6 * sorted(shape)[1], MIN_SIDE) else 0


def _is_transposed(samples: np.ndarray, row_um: float | None, column_um: float | None) -> bool:
    """Decide by the direction of the layers, else by the spacing: the axial one is smaller."""
    image = build_bscan(samples).to_float32()
    row_variation = image.mean(axis=1).std()
    column_variation = image.mean(axis=0).std()
    if max(row_variation, column_variation) > 2 * min(row_variation, column_variation):
        return bool(column_variation > row_variation)
    return bool(row_um and column_um and row_um > 1.5 * column_um)
