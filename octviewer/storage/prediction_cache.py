"""The on-disk cache of predictions and segmentations. It contains no names and no pixels."""

import hashlib
import sqlite3
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path
from threading import Lock

import msgspec
import numpy as np
import platformdirs

from octviewer.classification.results import BScanResult, Prediction, Status
from octviewer.preprocessing.transform import InputTransform
from octviewer.scans.directories import get_file_signature
from octviewer.segmentation.segmenter import SegmenterOutput

MAX_BYTES = 512 * 2**20
_EVICTION_INTERVAL = 200
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTO")
"""Prefixes of the error names that do not indicate corruption."""
_SETUP_SQL = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS answers (key BLOB UNIQUE, answer BLOB);
"""
_INSERT_SQL = "INSERT OR REPLACE INTO answers VALUES (?, ?) RETURNING rowid"
_IS_INDEXED_SQL = "SELECT coalesce((SELECT rowid FROM answers WHERE key = ?), 0) >= ?"
_USED_BYTES_SQL = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_EVICT_SQL = f"""DELETE FROM answers WHERE rowid IN
    (SELECT rowid FROM answers ORDER BY rowid LIMIT {2 * _EVICTION_INTERVAL})"""

_Entry = tuple[
    Status, str, Prediction | None, float | None, bytes, InputTransform | None, list[int], bytes
]
"""Fields of BScanResult. The last two are the heatmap's shape and float32 data."""


class PredictionCache:
    """Thread-safe. A locked or full database is a cache miss, and a corrupt one is recreated."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._path = platformdirs.user_cache_path("octviewer", appauthor=False) / "answers.sqlite"
        self._max_bytes = max_bytes
        self._write_counter = count()
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None

    def load_result(self, key: bytes, pending: BScanResult) -> BScanResult | None:
        """`pending` with the cached fields filled in, or None on a cache miss."""
        if (value := self.get(key)) is None:
            return None
        entry = msgspec.msgpack.decode(value, type=_Entry)
        status, message, prediction, quality, digest, transform, shape, data = entry
        return msgspec.structs.replace(
            pending,
            status=status,
            message=message,
            prediction=prediction,
            quality=quality,
            digest=digest,
            transform=transform,
            heatmap=np.frombuffer(data, np.float32).reshape(shape) if data else None,
        )

    def store_result(self, key: bytes, result: BScanResult) -> None:
        heatmap = np.empty(0, np.float32) if result.heatmap is None else result.heatmap
        fields = result.status, result.message, result.prediction, result.quality, result.digest
        entry: _Entry = (*fields, result.transform, list(heatmap.shape), heatmap.tobytes())
        self.put(key, msgspec.msgpack.encode(entry))

    def load_segmentation(self, key: bytes) -> SegmenterOutput | None:
        value = self.get(key)
        return None if value is None else msgspec.msgpack.decode(value, type=SegmenterOutput)

    def store_segmentation(self, key: bytes, output: SegmenterOutput) -> None:
        self.put(key, msgspec.msgpack.encode(output))

    def get(self, key: bytes) -> bytes | None:
        stored = self._execute("SELECT answer FROM answers WHERE key = ?", key)
        if isinstance(stored, bytes) and stored == _add_checksum(key, stored[4:]):
            return stored[4:]
        return None

    def put(self, key: bytes, value: bytes) -> None:
        row_id = self._execute(_INSERT_SQL, key, _add_checksum(key, value))
        # A corrupt index can raise no error, and only fail to find the row that was just written.
        if row_id and self._execute(_IS_INDEXED_SQL, key, row_id) == 0:
            with self._lock, suppress(OSError):
                self._delete_database()
        if next(self._write_counter) % _EVICTION_INTERVAL == 0:
            used_bytes = self._execute(_USED_BYTES_SQL)
            if isinstance(used_bytes, int) and used_bytes > self._max_bytes:
                self._execute(_EVICT_SQL)

    def close(self) -> None:
        """Checkpoint the write-ahead log and release the file. The next access reopens it."""
        with self._lock:
            self._disconnect()

    def _execute(self, query: str, *parameters: object) -> object:
        """The first column of the first row, or None. Deletes a corrupt file and retries."""
        with self._lock, suppress(OSError):
            for _ in range(2):
                try:
                    rows = self._connect().execute(query, parameters).fetchall()
                    return rows[0][0] if rows else None
                # An error message can quote a corrupt schema, which is not valid UTF-8, and a
                # corrupt length field can exceed SQLite's allocation limit.
                except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
                    self._disconnect()
                    if getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS):
                        break
                    self._delete_database()
        return None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self._path, timeout=1, isolation_level=None, check_same_thread=False
            )
            self._connection.text_factory = bytes
            self._connection.executescript(_SETUP_SQL)
        return self._connection

    def _delete_database(self) -> None:
        self._disconnect()
        for path in self._path.parent.glob(f"{self._path.name}*"):
            path.unlink()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _add_checksum(key: bytes, value: bytes) -> bytes:
    """SQLite does not detect a corrupt byte inside a value, which could change a prediction."""
    return zlib.crc32(key + value).to_bytes(4) + value


def make_cache_key(
    path: Path, frame: int | None = None, pixel_path: Path | None = None
) -> bytes | None:
    """A hash that changes with the files. None if they are not accessible.

    `frame` is None for a single-image file. `pixel_path` is the file that contains the frame's
    pixels, if that is not `path`.
    """
    try:
        # Without the device number, which changes when a share or a USB drive is remounted.
        signatures = [get_file_signature(file)[1:] for file in (path, pixel_path) if file]
    except OSError:
        return None
    return hashlib.sha256(ascii((str(path), frame, signatures)).encode()).digest()
