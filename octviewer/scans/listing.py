"""Which files of a directory are scans, and which are members of another file's volume."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from octviewer.scans.directories import has_image_extension, identify_entries, list_visible_entries
from octviewer.scans.errors import ScanError, wrap_read_errors
from octviewer.scans.signatures import IMAGE_FORMATS, SCAN_EXTENSIONS, Format

_OUTPUT_NAMES = {"maps.h5", "scans.h5", "truth.h5"}


class DirectoryListing:
    def __init__(self, directory: Path, cancel_event: Event | None = None) -> None:
        entries = list_visible_entries(directory)
        self.formats = identify_entries(directory, entries, cancel_event)
        members, non_scans = find_excluded_files(self.formats, cancel_event)
        excluded_names = {path.name for path in members | non_scans}
        self.children: list[tuple[Path, bool]] = []
        """Each scan file and subdirectory in natural order, and whether it is a directory."""
        for entry in entries:
            path = directory / entry.name
            if _is_directory(entry):
                self.children.append((path, True))
            elif entry.name not in excluded_names and (
                has_image_extension(entry.name)
                or path in self.formats
                or entry.name.lower().endswith(SCAN_EXTENSIONS)
            ):
                self.children.append((path, False))
        self.files = [path for path, is_directory in self.children if not is_directory]


class ExcludedFiles(NamedTuple):
    members: set[Path]
    """Files that are read as part of another file's volume."""
    non_scans: set[Path]
    """Files in a scan format that are reports or octviewer's own output."""


def find_excluded_files(
    formats: dict[Path, Format], cancel_event: Event | None = None
) -> ExcludedFiles:
    members: set[Path] = set()
    non_scans = {path for path in formats if path.name in _OUTPUT_NAMES}
    dicom_paths: dict[Path, list[Path]] = defaultdict(list)
    for path, format in formats.items():
        if format == Format.DICOM:
            dicom_paths[path.parent].append(path)
        elif format == Format.NIFTI and path.suffix == ".hdr":
            members.add(path.with_suffix(".img"))
        elif format == Format.HEYEX_XML:
            from octviewer.scans.readers.heyex_xml import list_indexed_files

            with suppress(ScanError), wrap_read_errors(format):  # a corrupt index has no members
                members |= {
                    member
                    for member in list_indexed_files(path)
                    if formats.get(member) in (None, *IMAGE_FORMATS)
                }
    for paths in dicom_paths.values():
        from octviewer.scans.readers.dicom_series import DicomDirectory  # slow to import

        directory = DicomDirectory(paths, cancel_event)
        members |= directory.list_members()
        non_scans |= {path for path, instance in directory.instances.items() if instance.is_ignored}
    return ExcludedFiles(members, non_scans)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    """Unlike `os.path.isdir`, this also works if the path exceeds the system's length limit."""
    try:
        return entry.is_dir()
    except OSError:  # a symbolic link loop
        return False
