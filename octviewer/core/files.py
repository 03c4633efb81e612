"""The user data directory, and atomic writes: a crash leaves the old file or the new one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import platformdirs

if TYPE_CHECKING:
    import h5py

TEMPORARY_PREFIX = ".partial-"
_MAX_TEMPORARY_NAME_LENGTH = 50
"""In characters of up to 4 bytes. With its prefix, a file name must fit in 255 bytes."""
_WINDOWS_SHARING_ERRORS = (5, 32)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION
_RETRY_DELAYS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)


def get_data_directory() -> Path:
    """Return the directory of the user's reviews, training runs and last phantom."""
    return platformdirs.user_data_path("octviewer", appauthor=False)


def replace_file(source: Path, destination: Path) -> None:
    """Call `os.replace`, retrying while Windows refuses because a reader has either file open."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            return os.replace(source, destination)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_SHARING_ERRORS:
                raise
        time.sleep(delay_s)
    return os.replace(source, destination)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path that replaces `path` if the block succeeds."""
    name = path.name[-_MAX_TEMPORARY_NAME_LENGTH:]
    temporary = path.parent / f"{TEMPORARY_PREFIX}{os.urandom(4).hex()}-{name}"
    try:
        yield temporary
        replace_file(temporary, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # A read-only file system must not mask the original error.
            temporary.unlink()


def write_atomic(path: Path, content: bytes | memoryview) -> None:
    """Write `content` and fsync it before the rename, so a power failure cannot empty `path`."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: object) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


@contextmanager
def create_hdf5(path: Path) -> Iterator["h5py.File"]:
    """Write through a Python file object: HDF5's own driver crashes when the disk is full."""
    import h5py  # slow to import

    with atomic_path(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        yield file
