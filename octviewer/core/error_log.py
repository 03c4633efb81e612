"""The rotating log of unexpected errors.

It records each exception's type and traceback. Messages are omitted, because a path, file name or
header value in a message can identify a patient.
"""

import logging
import platform
from contextlib import closing, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from traceback import walk_tb

import platformdirs

from octviewer import __version__
from octviewer.core.edition import get_edition_name

MAX_BYTES = 500_000
BACKUP_COUNT = 2


def get_log_path() -> Path:
    return platformdirs.user_log_path("octviewer", appauthor=False) / "errors.log"


def log_error(error: BaseException) -> str:
    """Append an entry and return it. A failure to write the log is ignored."""
    heading = f"octviewer {__version__}, {get_edition_name()} edition, {platform.platform()}"
    entry = "\n".join([heading, *_format_traceback(error)])
    path = get_log_path()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(RotatingFileHandler(path, "a", MAX_BYTES, BACKUP_COUNT, "utf-8")) as handler:
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s\n"))
            handler.emit(logging.makeLogRecord({"msg": entry}))
    return entry


def _format_traceback(error: BaseException | None) -> list[str]:
    lines: list[str] = []
    visited: set[int] = set()
    while error is not None and id(error) not in visited:
        lines.append(("caused by " if visited else "") + type(error).__name__)
        lines += [
            f"  {frame.f_globals.get('__name__')}, line {line}, in {frame.f_code.co_qualname}"
            for frame, line in walk_tb(error.__traceback__)
        ]
        visited.add(id(error))
        error = error.__cause__ or error.__context__
    return lines
