"""Opening a scan with the reader for its format, and selecting a volume or frame from it."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Protocol

from octviewer.core.errors import InputError
from octviewer.scans.directories import get_file_signature
from octviewer.scans.errors import ScanError, check_readable, wrap_read_errors
from octviewer.scans.listing import DirectoryListing
from octviewer.scans.readers.images import open_image
from octviewer.scans.readers.stack import list_stack_images, open_stack
from octviewer.scans.signatures import IMAGE_FORMATS, Format, describe_unrecognized, identify_format
from octviewer.scans.volume import BScan, Laterality, Volume

_MISSING_FRAME_MESSAGE = "the file has changed, and no longer has this frame"
_MULTI_FILE_FORMATS = {Format.DICOM, Format.HEYEX_XML, Format.METAIMAGE, Format.NRRD}
# Resolved on first use, since several readers are slow to import.
_READERS = {
    Format.AVI: "video:open_avi",
    Format.DICOM: "dicom:open_dicom",
    Format.E2E: "heidelberg_e2e:open_e2e",
    Format.FDA: "topcon:open_fda",
    Format.FDS: "topcon:open_fds",
    Format.HDF5: "hdf5:open_hdf5",
    Format.HEYEX_XML: "heyex_xml:open_heyex_xml",
    Format.IMG: "zeiss_img:open_img",
    Format.MATLAB: "matlab:open_matlab",
    Format.METAIMAGE: "metaimage:open_metaimage",
    Format.MP4: "video:open_mp4",
    Format.NIFTI: "nifti:open_nifti",
    Format.NPY: "npy:open_npy",
    Format.NRRD: "nrrd:open_nrrd",
    Format.TIFF: "tiff:open_tiff",
    Format.VOL: "heidelberg_vol:open_vol",
}


class FrameRange(Protocol):
    @property
    def first_frame(self) -> int: ...
    @property
    def bscan_count(self) -> int: ...


def locate_frame[T: FrameRange](volumes: Sequence[T], frame: int) -> tuple[T, int]:
    """Return the volume that contains `frame`, and the frame's B-scan index in it."""
    for volume in volumes:
        if 0 <= (bscan_index := frame - volume.first_frame) < volume.bscan_count:
            return volume, bscan_index
    raise ScanError(_MISSING_FRAME_MESSAGE)


def open_volume(path: Path, frame: int = 0) -> Volume:
    """Return the volume of `path` that contains `frame`."""
    return locate_frame(open_scan(path), frame)[0]


def read_frame(path: Path, frame: int = 0) -> BScan:
    """Decode one `frame` of `path`."""
    volume, bscan_index = locate_frame(open_scan(path), frame)
    return volume.read_bscan(bscan_index)


def select_volume(
    volumes: Sequence[Volume], laterality: Laterality | None = None, index: int | None = None
) -> Volume:
    """Return the largest volume that matches `laterality` and `index`, noting any others.

    A volume of unknown laterality matches if no volume has the requested one.
    """
    listed = ", ".join(
        f"{number} ({volume.laterality or 'unknown eye'}, {volume.bscan_count} B-scans)"
        for number, volume in enumerate(volumes)
    )
    candidates = [number for number in range(len(volumes)) if index in (None, number)]
    if not candidates:
        raise InputError(f"it has no volume {index}: its volumes are {listed}")
    if laterality:
        matching = [number for number in candidates if volumes[number].laterality == laterality]
        candidates = matching or [number for number in candidates if not volumes[number].laterality]
    if not candidates:
        subject = "no volume is" if index is None else f"volume {index} is not"
        raise InputError(f"{subject} of eye {laterality}: its volumes are {listed}")
    selected = max(candidates, key=lambda number: volumes[number].bscan_count)
    if len(candidates) == 1:
        return volumes[selected]
    note = f"this is volume {selected}; the file's volumes are {listed}"
    return replace(volumes[selected], notes=(*volumes[selected].notes, note))


def open_scan(path: Path) -> tuple[Volume, ...]:
    """Read the headers of a file's volumes. This and later decoding raise only ScanError.

    A directory is opened as a stack of its images, or else as the only scan file in it.
    """
    with wrap_read_errors("file"):
        if path.is_dir():
            content = _open_directory(path, get_file_signature(path))
            return open_scan(content) if isinstance(content, Path) else content
        check_readable(path)
        format = identify_format(path)
    if format is None:
        raise ScanError(describe_unrecognized(path))
    with wrap_read_errors(format):
        if format in IMAGE_FORMATS - {Format.TIFF}:  # too cheap to cache
            return _wrap_volumes([open_image(path, format)])
        directory = get_file_signature(path.parent) if format in _MULTI_FILE_FORMATS else None
        return _open_file(path, format, (get_file_signature(path), directory))


@lru_cache(maxsize=8)
def _open_file(path: Path, format: Format, _signatures: object) -> tuple[Volume, ...]:
    """Cached, since scrolling opens the file for each B-scan. Holds no pixels or file handle."""
    reader = pkgutil.resolve_name(f"octviewer.scans.readers.{_READERS[format]}")
    return _wrap_volumes(reader(path))


@lru_cache(maxsize=8)
def _open_directory(directory: Path, _signature: object) -> tuple[Volume, ...] | Path:
    try:
        listing = DirectoryListing(directory)
    except OSError as error:
        raise ScanError("the directory cannot be listed") from error
    if image_paths := list_stack_images(listing):
        return _wrap_volumes([open_stack(directory, image_paths)])
    paths = [path for path in listing.files if path in listing.formats] or listing.files
    if not paths:
        raise ScanError("the directory contains no scan files at its top level")
    if len(paths) > 1:
        raise ScanError(f"the directory contains {len(paths)} scan files: specify one of them")
    return paths[0]


def _wrap_volumes(volumes: Sequence[Volume]) -> tuple[Volume, ...]:
    first_frames = accumulate((volume.bscan_count for volume in volumes), initial=0)
    return tuple(map(_wrap_volume, volumes, first_frames))


def _wrap_volume(volume: Volume, first_frame: int) -> Volume:
    """Set `first_frame`, and make the read functions raise only ScanError."""

    def read_bscan(index: int) -> BScan:
        if not 0 <= index < volume.bscan_count:
            raise ScanError(_MISSING_FRAME_MESSAGE)
        return volume.read_bscan(index)

    wrap = wrap_read_errors(volume.format)
    return replace(
        volume,
        first_frame=first_frame,
        read_bscan=wrap(read_bscan),
        read_fundus=volume.read_fundus and wrap(volume.read_fundus),
        read_boundaries=volume.read_boundaries and wrap(volume.read_boundaries),
    )
