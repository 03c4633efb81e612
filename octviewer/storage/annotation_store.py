"""reviews.sqlite: the annotations on disk. Keys are hashes, so it holds no names or paths.

Each change is one transaction, so a killed process loses at most that change, and two processes
do not overwrite each other's changes to different annotations.
"""

import hmac
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from octviewer.core.errors import InputError
from octviewer.core.files import get_data_directory
from octviewer.measurement.measurements import GridOffset
from octviewer.segmentation.edits import BoundaryEdit, BrushStroke, InterpolatedMask
from octviewer.storage.annotation_index import AnnotationIndex, AnnotationRow, Change
from octviewer.storage.annotations import (
    Caliper,
    EnteredGeometry,
    Mark,
    Note,
    Review,
    Setting,
)

_TYPES_BY_KIND: dict[str, type[Setting | Mark]] = {
    "decision": Review,
    "note": Note,
    "scale": EnteredGeometry,
    "centre": GridOffset,
    "caliper": Caliper,
    "stroke": BoundaryEdit,
    "brush_stroke": BrushStroke,
    "interpolated_mask": InterpolatedMask,
}
_KINDS_BY_TYPE: dict[type, str] = {value: kind for kind, value in _TYPES_BY_KIND.items()}
_MIGRATIONS = (
    (
        """CREATE TABLE annotations (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            series TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL, saved REAL NOT NULL)""",
        "CREATE INDEX by_series ON annotations (series)",
        "CREATE TABLE secret (key BLOB NOT NULL)",
        "INSERT INTO secret VALUES (:secret)",
    ),
    # Format 1 rows keep their keys: a new key needs the pixels, and the store holds no paths.
    (
        "ALTER TABLE annotations RENAME COLUMN series TO volume_key",
        "CREATE TABLE volumes (key TEXT PRIMARY KEY, bscan_keys TEXT NOT NULL)",
    ),
)
"""`_MIGRATIONS[n]` converts format n to n + 1. Format 0 is an empty file."""
FORMAT_VERSION = len(_MIGRATIONS)


class AnnotationStore:
    """Thread-safe. The file is created by the first `apply`, and migrated by any access."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or get_data_directory() / "reviews.sqlite"

    def load(self) -> AnnotationIndex:
        """A corrupt row stays in the file and is reported for its own volume only."""
        if not self.path.exists():
            return AnnotationIndex()
        with self._begin_transaction("DEFERRED") as database:
            rows = database.execute(
                "SELECT volume_key, kind, CAST(value AS BLOB), CAST(saved AS REAL)"
                " FROM annotations ORDER BY id"
            ).fetchall()
            volumes = database.execute("SELECT key, CAST(bscan_keys AS TEXT) FROM volumes")
            bscan_keys = {key: tuple(keys.split(",")) for key, keys in volumes}
        return AnnotationIndex((_decode_row(*row) for row in rows), bscan_keys)

    def apply(self, change: Change) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._begin_transaction("IMMEDIATE") as database:
            for row in change.deleted:
                database.execute(
                    "DELETE FROM annotations WHERE volume_key = ? AND kind = ? AND saved = ?",
                    (row.volume_key, _KINDS_BY_TYPE[type(row.value)], row.saved_at),
                )
            for key, value, saved_at in change.inserted:
                text = msgspec.json.encode(value).decode()
                database.execute(
                    "INSERT INTO annotations VALUES (NULL, ?, ?, ?, ?)",
                    (key, _KINDS_BY_TYPE[type(value)], text, saved_at),
                )
                bscan_keys = ",".join(change.identity.bscan_keys)
                database.execute("REPLACE INTO volumes VALUES (?, ?)", (key, bscan_keys))

    def compute_pseudonym(self, identifier: str) -> str:
        """An HMAC of `identifier`: equal in every export, and irreversible without this store."""
        with self._begin_transaction("DEFERRED") as database:
            [secret] = database.execute("SELECT key FROM secret").fetchone()
        return hmac.new(secret, identifier.encode(errors="replace"), "sha256").hexdigest()[:12]

    @contextmanager
    def _begin_transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        """Uses the rollback journal, since WAL does not work on a network file system."""
        try:
            with closing(sqlite3.connect(self.path, timeout=10, isolation_level=None)) as database:
                database.text_factory = lambda text: text.decode(errors="replace")
                database.execute("PRAGMA secure_delete = ON")  # a note may contain a name
                if self._read_version(database) < FORMAT_VERSION:
                    self._migrate(database)
                database.execute(f"BEGIN {mode}")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"the reviews in {self.path} cannot be used: {error}") from error

    def _migrate(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN IMMEDIATE")
        # The version is read again under the lock, since another process may have migrated.
        for statements in _MIGRATIONS[self._read_version(database) :]:
            for statement in statements:
                database.execute(statement, {"secret": secrets.token_bytes(32)})
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        database.execute("COMMIT")

    def _read_version(self, database: sqlite3.Connection) -> int:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}, which needs a newer octviewer")
        return version


def _decode_row(volume_key: str, kind: str, content: bytes, saved_at: float) -> AnnotationRow:
    try:
        value = msgspec.json.decode(content, type=_TYPES_BY_KIND[kind])
        datetime.fromtimestamp(saved_at)  # raises if it is out of range
    except (KeyError, ValueError, OverflowError, OSError, msgspec.DecodeError):
        return AnnotationRow(volume_key, None, 0)
    return AnnotationRow(volume_key, value, saved_at)
