"""Directory entries in natural order, and the formats of their files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Event

from octviewer.scans.signatures import Format, identify_format

_IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_NUMBER = re.compile(r"(\d+)")
_SYSTEM_NAMES = {"thumbs.db", "__macosx", "@eadir", "$recycle.bin", "system volume information"}


def get_natural_sort_key(text: str) -> str:
    """Sort `scan2` before `Scan10`. A string key sorts five times faster than a list."""
    parts = _NUMBER.split(text.casefold())
    parts[1::2] = [number.zfill(24) for number in parts[1::2]]
    return "\0".join(parts)


def list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` in natural order, without hidden and system files."""
    with os.scandir(directory) as entries:
        visible = [
            entry
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: get_natural_sort_key(entry.name))


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return a value that changes when a file is modified or a directory's entries change."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def identify_files(paths: Iterable[Path], cancel_event: Event | None = None) -> dict[Path, Format]:
    """Return the format of each recognized file. Files with an image extension are not opened."""
    formats = {}
    for path in paths:
        if cancel_event and cancel_event.is_set():
            break
        if not has_image_extension(path.name):
            with suppress(OSError):
                if path.is_file() and (format := identify_format(path)):
                    formats[path] = format
    return formats


def identify_entries(
    directory: Path, entries: list[os.DirEntry[str]], cancel_event: Event | None = None
) -> dict[Path, Format]:
    names = (entry.name for entry in entries if not has_image_extension(entry.name))
    return identify_files((directory / name for name in names), cancel_event)


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(_IMAGE_EXTENSIONS)
