"""The stored annotations in memory, and the rules that match them to a volume. No I/O.

A row is stored under the key of the content that the user saw. It applies to a volume by:

- the same key, or a complete format 1 key: in full;
- the key of another revision, which has the same patient and mostly the same B-scans: the review
  is outdated, and a mark applies only if its B-scan is unchanged;
- any other format 1 key: the review is outdated, and the settings are flagged as unverified.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from octviewer.measurement.measurements import GridOffset
from octviewer.storage.annotations import (
    NO_ANNOTATIONS,
    Annotations,
    EnteredGeometry,
    Mark,
    Note,
    Review,
    Setting,
)
from octviewer.storage.identity import VolumeIdentity


class AnnotationRow(NamedTuple):
    volume_key: str
    value: Setting | Mark | None
    """None if the stored row is corrupt."""
    saved_at: float


class Change(NamedTuple):
    """One transaction for `AnnotationStore.apply`."""

    identity: VolumeIdentity
    deleted: list[AnnotationRow]
    inserted: Sequence[AnnotationRow] = ()


class AnnotationIndex:
    """One thread may modify it while others call `get`: containers are replaced, not mutated."""

    def __init__(
        self,
        rows: Iterable[AnnotationRow] = (),
        bscan_keys: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self._rows: dict[str, list[AnnotationRow]] = {}
        self._bscan_keys: dict[str, tuple[str, ...]] = {}
        self._volume_keys: dict[str, frozenset[str]] = {}
        """The volumes that contain each B-scan key."""
        for row in rows:
            self._rows.setdefault(row.volume_key, []).append(row)
        for volume_key, keys in (bscan_keys or {}).items():
            self._add_volume(volume_key, keys)

    def get(self, identity: VolumeIdentity | None) -> Annotations:
        if identity is None or not (rows := self._find_rows(identity)):
            return NO_ANNOTATIONS
        exact_keys = _get_exact_keys(identity)
        latest = {type(row.value): row for row in rows if isinstance(row.value, Setting)}
        reviews = [
            row for row in rows if isinstance(row.value, Review) and row.volume_key in exact_keys
        ]
        if reviews:
            latest[Review] = reviews[-1]
        values: dict[type, Any] = {kind: row.value for kind, row in latest.items()}
        unverified_key = None if identity.is_v1_key_complete else identity.v1_key
        return Annotations(
            review=values[Review] if reviews else None,
            outdated_review=None if reviews else values.get(Review),
            reviewed_at=reviews[-1].saved_at if reviews else None,
            note=values.get(Note),
            geometry=values.get(EnteredGeometry, NO_ANNOTATIONS.geometry),
            grid_offset=values.get(GridOffset, NO_ANNOTATIONS.grid_offset),
            marks=tuple(mark for row in rows if (mark := self._locate_mark(row, identity))),
            unverified_types=frozenset(
                kind for kind, row in latest.items() if row.volume_key == unverified_key
            ),
            corrupt_row_count=sum(row.value is None for row in rows),
        )

    def save(
        self, identity: VolumeIdentity, value: Setting | Mark, saved_at: float | None = None
    ) -> Change:
        """A setting replaces the previous one of its type; a mark is appended."""
        rows = self._find_rows(identity)
        if saved_at is None:
            saved_at = _get_next_timestamp(rows)
        exact_keys = _get_exact_keys(identity)
        replaced = [
            row
            for row in rows
            if isinstance(value, Setting)
            and type(row.value) is type(value)
            and row.volume_key in exact_keys
        ]
        inserted = AnnotationRow(identity.key, value, saved_at)
        return self._apply(Change(identity, replaced, [inserted]))

    def delete_setting(self, identity: VolumeIdentity, kind: type[Setting]) -> Change:
        """An outdated review is kept, since it is current for the content that it covers."""
        rows = [row for row in self._find_rows(identity) if isinstance(row.value, kind)]
        if kind is Review:
            rows = [row for row in rows if row.volume_key in _get_exact_keys(identity)]
        return self._apply(Change(identity, rows))

    def set_marks(
        self, identity: VolumeIdentity, marks_by_bscan: Mapping[int, Sequence[Mark]]
    ) -> Change:
        """Replaces the marks of each B-scan in `marks_by_bscan`, keeping a common prefix."""
        rows = self._find_rows(identity)
        located = [(row, mark) for row in rows if (mark := self._locate_mark(row, identity))]
        deleted: list[AnnotationRow] = []
        inserted: list[AnnotationRow] = []
        for bscan_index, marks in marks_by_bscan.items():
            current = [(row, mark) for row, mark in located if mark.bscan_index == bscan_index]
            is_equal = [old == new for (_, old), new in zip(current, marks, strict=False)]
            prefix_length = [*is_equal, False].index(False)
            deleted += [row for row, _ in current[prefix_length:]]
            for mark in marks[prefix_length:]:
                saved_at = _get_next_timestamp(inserted or rows)
                inserted.append(AnnotationRow(identity.key, mark, saved_at))
        return self._apply(Change(identity, deleted, inserted))

    def _apply(self, change: Change) -> Change:
        for row in change.deleted:
            remaining = [other for other in self._rows[row.volume_key] if other is not row]
            self._rows[row.volume_key] = remaining
        for inserted in change.inserted:
            self._add_volume(inserted.volume_key, change.identity.bscan_keys)
            self._rows[inserted.volume_key] = [*self._rows.get(inserted.volume_key, []), inserted]
        return change

    def _add_volume(self, volume_key: str, bscan_keys: tuple[str, ...]) -> None:
        self._bscan_keys[volume_key] = bscan_keys
        for key in filter(None, bscan_keys):
            self._volume_keys[key] = self._volume_keys.get(key, frozenset()) | {volume_key}

    def _find_rows(self, identity: VolumeIdentity) -> list[AnnotationRow]:
        """The rows that apply to `identity`, oldest first."""
        keys = {identity.key, identity.v1_key or "", *self._find_revisions(identity)}
        rows = [row for key in keys for row in self._rows.get(key, ())]
        return sorted(rows, key=lambda row: row.saved_at)

    def _find_revisions(self, identity: VolumeIdentity) -> list[str]:
        """The stored volumes that share more than half of the smaller volume's B-scans."""
        bscan_keys = set(identity.bscan_keys) - {""}
        if self._volume_keys.keys().isdisjoint(bscan_keys):
            return []
        shared_counts = Counter(
            volume_key for key in bscan_keys for volume_key in self._volume_keys.get(key, ())
        )
        return [
            volume_key
            for volume_key, shared_count in shared_counts.items()
            if 2 * shared_count > min(len(bscan_keys), len({*self._bscan_keys[volume_key]} - {""}))
        ]

    def _locate_mark(self, row: AnnotationRow, identity: VolumeIdentity) -> Mark | None:
        """The row's mark at its B-scan's current index. None if that B-scan has changed."""
        mark = row.value
        if not isinstance(mark, Mark):
            return None
        if row.volume_key == identity.v1_key and (indices := identity.v1_bscan_indices):
            index = indices[mark.bscan_index] if mark.bscan_index < len(indices) else None
            return None if index is None else replace(mark, bscan_index=index)
        stored_keys = self._bscan_keys.get(row.volume_key, identity.bscan_keys)
        if mark.bscan_index >= len(stored_keys):
            return None
        if stored_keys == identity.bscan_keys:
            return mark
        key = stored_keys[mark.bscan_index]
        if not key or key not in identity.bscan_keys:
            return None
        return replace(mark, bscan_index=identity.bscan_keys.index(key))


def _get_next_timestamp(rows: Sequence[AnnotationRow]) -> float:
    """Later than the last of `rows`, even if the clock was set back."""
    return max(time.time(), math.nextafter(rows[-1].saved_at if rows else 0, math.inf))


def _get_exact_keys(identity: VolumeIdentity) -> set[str | None]:
    return {identity.key, identity.v1_key} if identity.is_v1_key_complete else {identity.key}
