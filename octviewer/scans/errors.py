"""ScanError, and the conversion of decoder and file system errors to it."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from octviewer.core.errors import InputError


class ScanError(InputError):
    """A file, or one of its frames, cannot be read."""


class NoScansError(ScanError):
    """The file is valid but contains no B-scans. Discovery skips it."""


@contextmanager
def wrap_read_errors(format: str) -> Iterator[None]:
    """Re-raise any exception as a ScanError that names `format` and the cause."""
    try:
        yield
    except ScanError:
        raise
    except Exception as error:  # decoders raise nearly every exception type on corrupt data
        if isinstance(error, OSError) and error.strerror:
            raise ScanError(f"cannot be read: {error.strerror}") from error
        cause = " ".join(str(error).split())
        raise ScanError(f"truncated or corrupt {format}: {cause}") from error


@contextmanager
def wrap_file_errors(path: Path) -> Iterator[None]:
    """Prefix errors with the name of `path`, one file of a multi-file volume."""
    try:
        with wrap_read_errors("file"):
            yield
    except ScanError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise ScanError(f"{path.name} is missing") from error
        raise ScanError(f"{path.name}: {error}") from error


def check_readable(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would block
        raise ScanError("not a regular file")
    if not status.st_size:
        raise ScanError("empty file")
