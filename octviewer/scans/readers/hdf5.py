"""Reader for HDF5: each dataset in the shape of B-scans is a volume."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from octviewer.scans import header_fields
from octviewer.scans.directories import get_file_signature, get_natural_sort_key
from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.pixels import build_bscan
from octviewer.scans.readers.arrays import (
    EXPECTED_SHAPE,
    MAX_COMPRESSION_RATIO,
    ArrayLayout,
    infer_layout,
    reject_label_mask,
)
from octviewer.scans.readers.binary import BoundedFile
from octviewer.scans.signatures import Format
from octviewer.scans.volume import FundusImage, Patient, ScanPattern, Volume, build_raster_lines

_EXTERNAL_MESSAGE = "the HDF5 file stores its pixels in other files, which are not read"
_MAX_SLAB_BYTES = 64 * 2**20
_SCALAR_TYPES = (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.STRING)
_HEAP_HEADER = struct.Struct("<5s3xQ")  # signature and size
_HEAP_OBJECT_HEADER = struct.Struct("<H6xQ")  # index and size


def open_hdf5(path: Path) -> list[Volume]:
    """Single images are returned only if the file has no volume, whose maps they would be."""
    with open_checked(path) as file:
        candidates = [
            (dataset, layout)
            for dataset in list_datasets(file)
            if (layout := infer_layout(dataset.shape or (), dataset.dtype))
        ]
        if not candidates and _list_links(file, h5py.ExternalLink):
            raise ScanError(_EXTERNAL_MESSAGE)
        volumes = []
        for dataset, layout in [item for item in candidates if item[1].is_volume] or candidates:
            with suppress(NoScansError):
                volumes.append(_build_volume(path, dataset, layout))
    if not volumes:
        raise NoScansError(f"no B-scans in the HDF5 file: they need {EXPECTED_SHAPE}")
    return volumes


@contextmanager
def open_checked(path: Path) -> Iterator[h5py.File]:
    """Open with validation of the global heaps, since HDF5 loops forever on a corrupt one."""
    with _HeapCheckingFile(path) as raw_file, h5py.File(raw_file, "r") as file:
        yield file


def list_datasets(file: h5py.File) -> list[h5py.Dataset]:
    """Return the datasets in natural order, without following soft or external links."""
    objects = (file[name] for name in _list_links(file, h5py.HardLink))
    return [item for item in objects if isinstance(item, h5py.Dataset)]


def check_storage(dataset: h5py.Dataset, file_size: int) -> None:
    """Reject external data, and unwritten regions, which HDF5 would read as zeros."""
    if dataset.is_virtual or dataset.external:
        raise ScanError(_EXTERNAL_MESSAGE)
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        chunk_count = math.prod(-(-side // chunk_side) for side, chunk_side in sides)
        chunk_size = math.prod(dataset.chunks) * dataset.dtype.itemsize
        is_complete = dataset.id.get_num_chunks() >= chunk_count
        is_complete &= chunk_size <= MAX_COMPRESSION_RATIO * file_size
    else:
        is_complete = dataset.nbytes <= min(dataset.id.get_storage_size(), file_size)
    if not is_complete:
        raise ScanError(f"truncated HDF5: a dataset of shape {dataset.shape} was not all written")


class _HeapCheckingFile(BoundedFile):
    def readinto(self, buffer: Any, /) -> int:
        start = self.tell()
        if self.read(_HEAP_HEADER.size).startswith(b"GCOL\1"):
            _, size = _HEAP_HEADER.unpack(self.read_exactly(start, _HEAP_HEADER.size))
            _check_heap(self.read_exactly(start, size))
        self.seek(start)
        return super().readinto(buffer)


def _check_heap(heap: bytes) -> None:
    """Object 0 is the free space, whose size includes its header."""
    offset = _HEAP_HEADER.size
    while offset + _HEAP_OBJECT_HEADER.size <= len(heap):
        index, size = _HEAP_OBJECT_HEADER.unpack_from(heap, offset)
        stride = _HEAP_OBJECT_HEADER.size + size + -size % 8 if index else size
        if not 0 < stride <= len(heap) - offset:
            raise ScanError("corrupt HDF5: its text attributes cannot be read")
        offset += stride


def _list_links(file: h5py.File, link_type: type) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    names.sort(key=get_natural_sort_key)
    return [name for name in names if isinstance(file.get(name, getlink=True), link_type)]


def _build_volume(path: Path, dataset: h5py.Dataset, layout: ArrayLayout) -> Volume:
    layout.validate()
    check_storage(dataset, path.stat().st_size)
    name = dataset.name
    slab_depth = dataset.chunks[0] if dataset.chunks and layout.is_volume else 1
    slab_depth = min(slab_depth, _MAX_SLAB_BYTES * layout.bscan_count // dataset.nbytes)

    def read_samples(index: int) -> np.ndarray:
        if slab_depth > 1:
            start = index - index % slab_depth
            slab = _read_slab(path, get_file_signature(path), name, start, slab_depth)
            return layout.read_samples(slab, index - start)
        with h5py.File(path, locking=False) as file:
            return layout.read_samples(file[name], index)

    def read_fundus() -> FundusImage:
        with h5py.File(path, locking=False) as file:
            image = build_bscan(file[name].parent["fundus"][...]).to_uint8()
        return FundusImage(image, lines[-1].end_mm if lines else None)

    with suppress(OSError):  # a corrupt chunk is reported for its own B-scan
        reject_label_mask(read_samples(layout.bscan_count // 2), name)
    lateral_um = _get_spacing_um(dataset, "lateral_um")
    slice_um = _get_spacing_um(dataset, "slice_um")
    lines = None
    if lateral_um and slice_um and layout.bscan_count > 1:
        lines = build_raster_lines(layout.width, layout.bscan_count, lateral_um, slice_um)
    has_fundus = layout.is_volume and _has_fundus(dataset.parent, path.stat().st_size)
    return Volume(
        path,
        Format.HDF5,
        layout.bscan_count,
        layout.width,
        layout.height,
        lambda index: build_bscan(read_samples(index)),
        laterality=header_fields.parse_laterality(_get_text(dataset, "eye")),
        patient=Patient(_get_text(dataset, "patient")),
        axial_um=_get_spacing_um(dataset, "axial_um"),
        lateral_um=lateral_um,
        pattern=ScanPattern.VOLUME if lines else None,
        scan_lines=lines,
        read_fundus=read_fundus if has_fundus else None,
    )


@lru_cache(maxsize=2)
def _read_slab(path: Path, _signature: object, name: str, start: int, depth: int) -> np.ndarray:
    """Cache the B-scans that share chunks, so that the chunks are decompressed once."""
    with h5py.File(path, locking=False) as file:
        return file[name][start : start + depth]


def _has_fundus(group: h5py.Group, file_size: int) -> bool:
    """Return whether `group` has an image named `fundus`, which spans the scanned area."""
    if not isinstance(group.get("fundus", getlink=True), h5py.HardLink):
        return False
    image = group["fundus"]
    layout = isinstance(image, h5py.Dataset) and infer_layout(image.shape or (), image.dtype)
    if not layout or layout.is_volume:
        return False
    layout.validate()
    check_storage(image, file_size)
    return True


def _get_attribute(dataset: h5py.Dataset, name: str) -> object:
    """Look in the dataset, then its group, then the file."""
    for owner in (dataset, dataset.parent, dataset.file):
        if name in owner.attrs and (attribute := owner.attrs.get_id(name)).shape in ((), (1,)):
            # HDF5 crashes the process when it reads a string with a corrupt type.
            is_scalar = attribute.get_type().get_class() in _SCALAR_TYPES
            return np.asarray(owner.attrs[name]).item() if is_scalar else None
    return None


def _get_text(dataset: h5py.Dataset, name: str) -> str:
    value = _get_attribute(dataset, name)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def _get_spacing_um(dataset: h5py.Dataset, name: str) -> float | None:
    value = _get_attribute(dataset, name)
    return header_fields.parse_spacing_um(value / 1000) if isinstance(value, int | float) else None
