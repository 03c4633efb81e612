"""Recursive discovery of the scans in files and directories."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from threading import Event

from octviewer.core.errors import InputError
from octviewer.scans.directories import identify_files
from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.listing import DirectoryListing, find_excluded_files
from octviewer.scans.loading import open_scan
from octviewer.scans.readers.stack import list_stack_images
from octviewer.scans.signatures import Format
from octviewer.scans.volume import Volume

_GENERAL_PURPOSE_FORMATS = {
    Format.HDF5,
    Format.IMG,
    Format.MATLAB,
    Format.METAIMAGE,
    Format.NIFTI,
    Format.NPY,
    Format.NRRD,
}


def open_volumes(path: str | os.PathLike[str], *, stack: bool = False) -> list[Volume]:
    """Return the volumes of a file, or of every scan in a directory tree, in natural order.

    Only headers are read. With `stack`, the separate images of a directory form one volume.
    Raises ScanError, naming the file, if a scan cannot be opened.
    """
    volumes: list[Volume] = []
    for scan_path in find_scans([Path(path)], stacks=stack):
        try:
            volumes += open_scan(scan_path)
        except ScanError as error:
            raise ScanError(f"{scan_path}: {error}") from error
    return volumes


def find_input_scans(paths: Sequence[Path], *, stack: bool) -> list[Path]:
    """Raise InputError if `paths` contain no scans."""
    if scan_paths := list(find_scans(paths, stacks=stack)):
        return scan_paths
    raise InputError(f"no scans found in {', '.join(map(str, paths))}")


def find_scans(
    paths: Iterable[Path], cancel_event: Event | None = None, *, stacks: bool = False
) -> Generator[Path]:
    """Yield the absolute path of each scan once, in natural order.

    Unreadable candidates are included, so that opening them reports the cause: a file with an
    image or scan extension, a file in `paths`, and a directory that cannot be listed. A multi-file
    volume is yielded once. With `stacks`, so is a directory of separate images.
    """
    roots = [Path(os.path.abspath(path)) for path in paths]
    visited_directories: set[object] = set()
    seen_files: set[Path] = set()
    if len(roots) > 1:
        seen_files = find_excluded_files(identify_files(roots, cancel_event), cancel_event).members
    for root in roots:
        for path in _walk_tree(root, visited_directories, cancel_event, stacks=stacks):
            if path not in seen_files:
                seen_files.add(path)
                yield path


def _walk_tree(
    root: Path, visited_directories: set[object], cancel_event: Event | None, *, stacks: bool
) -> Iterator[Path]:
    """Depth-first and iterative, since a tree can be deeper than the recursion limit."""
    pending: list[tuple[Path, bool, Format | None]] = [(root, os.path.isdir(root), None)]
    while pending and not (cancel_event and cancel_event.is_set()):
        path, is_directory, format = pending.pop()
        if not is_directory:
            if not _contains_no_scans(path, format):
                yield path
            continue
        try:
            status = path.stat()
            # Some network file systems report no inode numbers.
            identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
            if identity in visited_directories:
                continue
            visited_directories.add(identity)
            listing = DirectoryListing(path, cancel_event)
        except OSError:
            yield path
            continue
        if stack_images := set(list_stack_images(listing) if stacks else ()):
            yield path
        pending += [
            (child, is_directory, listing.formats.get(child))
            for child, is_directory in reversed(listing.children)
            if child not in stack_images
        ]


def _contains_no_scans(path: Path, format: Format | None) -> bool:
    if format in _GENERAL_PURPOSE_FORMATS:
        try:
            open_scan(path)
        except ScanError as error:
            return isinstance(error, NoScansError)
    return False
