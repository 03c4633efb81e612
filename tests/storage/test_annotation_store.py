import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from octviewer.core.errors import InputError
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import Laterality, Patient, Volume
from octviewer.storage.annotation_store import FORMAT_VERSION, AnnotationStore
from octviewer.storage.annotations import NO_ANNOTATIONS, Caliper, EnteredGeometry, Note, Review
from octviewer.storage.identity import VolumeIdentity

RELEASED = Path(__file__).parents[1] / "released"
CALIPER = Caliper(0, (0, 0), (30, 40))
AGREED = Review("NORMAL", "NORMAL", "model", 4)
CORRECTED = Review("MH", "NORMAL", "model", 3)
PATIENT = Patient("7", "Testname", "Sample", date(1970, 3, 4))


def make_identity(offsets=range(9), patient=PATIENT, **metadata):
    """A volume with one ramp image for each of `offsets`; None is an unreadable B-scan."""
    offsets = list(offsets)

    def read_bscan(index):
        if offsets[index] is None:
            raise ScanError("missing")
        return build_bscan((np.arange(64 * 64) + offsets[index]).reshape(64, 64).astype(np.uint8))

    volume = Volume(Path(), "test", len(offsets), 64, 64, read_bscan, patient=patient, **metadata)
    return VolumeIdentity.from_volume(volume)


COMPLETE = make_identity()


@pytest.fixture
def store():
    return AnnotationStore()


def save(store, identity, *values):
    index = store.load()
    for value in values:
        store.apply(index.save(identity, value))


def execute(store, statement, *parameters):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as database:
        return database.execute(statement, parameters).fetchall()


def copy_released_store(name, store):
    store.path.parent.mkdir(exist_ok=True)
    shutil.copyfile(RELEASED / name, store.path)


def test_identity_same_pixels_in_other_format_has_pinned_keys(tmp_path):
    ramp = (np.arange(64 * 64) % 251).astype(np.uint8).reshape(64, 64)
    images = {"a.png": ramp, "b.bmp": ramp, "c.png": ramp.T}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    a, b, c = (VolumeIdentity.from_volume(open_volume(tmp_path / name)) for name in images)
    assert a == b != c
    assert a.v1_key == "2353049299aa0602fd1b33397ea22e7a"
    named = make_identity(laterality=Laterality.LEFT, acquisition_date=date(2024, 5, 6))
    assert named.key == "65ef6089d73b642879184e8348cff8f0"


@pytest.mark.parametrize(
    "offsets",
    [
        [0, 1, 2, None, 4, 5, 6, 7, 8],
        [0, 1, None, None, None, 5, 6, 7, 8],
        [0, 1, 2, 99, 4, 5, 6, 7, 8],
        range(5),
        range(8, -1, -1),
    ],
    ids=["missing", "sampled-missing", "replaced", "truncated", "reversed"],
)
def test_review_changed_volume_is_outdated(store, offsets):
    save(store, make_identity(offsets), AGREED, Note("see again"))
    annotations = store.load().get(COMPLETE)
    assert (annotations.review, annotations.outdated_review) == (None, AGREED)
    assert annotations.note == Note("see again")


def test_review_each_revision_keeps_its_own(store):
    partial = make_identity(range(5))
    save(store, partial, AGREED)
    save(store, COMPLETE, CORRECTED)
    index = store.load()
    assert (index.get(partial).review, index.get(COMPLETE).review) == (AGREED, CORRECTED)
    store.apply(index.delete_setting(COMPLETE, Review))
    assert store.load().get(partial).review == AGREED
    assert store.load().get(COMPLETE).review is None


@pytest.mark.parametrize(
    "other",
    [
        make_identity(patient=replace(PATIENT, id="8")),
        make_identity(patient=replace(PATIENT, family_name="Other")),
        make_identity(patient=replace(PATIENT, born=date(1971, 1, 1))),
        make_identity(patient=Patient()),
        make_identity(laterality=Laterality.LEFT),
        make_identity(acquisition_date=date(2024, 5, 6)),
        make_identity([0]),
        make_identity([0, *range(20, 28)]),
    ],
    ids=["id", "name", "born", "unnamed", "eye", "visit", "single-image", "one-shared-bscan"],
)
def test_annotations_identical_pixels_of_other_scan_are_not_shared(store, other):
    save(store, COMPLETE, CORRECTED, Note("private"), CALIPER)
    assert store.load().get(other) == NO_ANNOTATIONS


def test_marks_changed_volume_follow_their_bscan(store):
    save(store, make_identity([2, 3, 99, 5]), CALIPER, Caliper(2, (0, 0), (1, 1)))
    index = store.load()
    assert index.get(COMPLETE).marks == (Caliper(2, CALIPER.start, CALIPER.end),)
    store.apply(index.set_marks(COMPLETE, {2: []}))
    assert store.load().get(COMPLETE).marks == ()


def test_save_setting_replaces_and_mark_appends(store):
    note = Note("'); DROP TABLE annotations; -- ü\n<b>")
    save(store, COMPLETE, Note("first draft"), CALIPER, note, CALIPER)
    index = store.load()
    assert (index.get(COMPLETE).note, index.get(COMPLETE).marks) == (note, (CALIPER, CALIPER))
    store.apply(index.set_marks(COMPLETE, {0: [CALIPER]}))
    store.apply(index.delete_setting(COMPLETE, Note))
    assert store.load().get(COMPLETE) == replace(NO_ANNOTATIONS, marks=(CALIPER,))
    assert not [text for text in (b"first draft", b"Testname") if text in store.path.read_bytes()]


def test_save_concurrent_writers_lose_nothing(store):
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda _: save(AnnotationStore(), COMPLETE, CALIPER), range(30)))
    assert len(store.load().get(COMPLETE).marks) == 30


def kill_during_save(store, statement_prefix):
    """Saves a note in a child process that exits when the store reaches `statement_prefix`."""
    script = f"""
import os, sqlite3, sys
from pathlib import Path
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.annotations import Note
from octviewer.storage.identity import VolumeIdentity

def connect(*args, connect=sqlite3.connect, **kwargs):
    database = connect(*args, **kwargs)
    database.set_trace_callback(lambda sql: sql.startswith(sys.argv[2]) and os._exit(9))
    return database

sqlite3.connect = connect
store = AnnotationStore(Path(sys.argv[1]))
store.apply(store.load().save({COMPLETE!r}, Note("new")))
"""
    assert subprocess.call([sys.executable, "-c", script, store.path, statement_prefix]) == 9


def test_save_killed_between_delete_and_insert_keeps_previous_note(store):
    save(store, COMPLETE, Note("previous"))
    kill_during_save(store, "INSERT INTO annotations")
    assert store.load().get(COMPLETE).note == Note("previous")


def test_migration_killed_midway_is_repeated(store):
    copy_released_store("reviews-1-volumes.sqlite", store)
    kill_during_save(store, "CREATE TABLE volumes")
    assert store.load().get(COMPLETE).note == Note("see again")


def test_migration_format_1_keeps_every_row_and_pseudonym(store):
    copy_released_store("reviews-1-volumes.sqlite", store)
    rows = execute(store, "SELECT * FROM annotations")
    store.load()
    assert execute(store, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert execute(store, "SELECT * FROM annotations") == rows
    assert store.compute_pseudonym("7") == "bd72333771b8"


def test_migration_single_image_without_patient_stays_current(store):
    copy_released_store("reviews-1.sqlite", store)
    identity = make_identity([0], Patient())
    index = store.load()
    annotations = index.get(identity)
    assert annotations.review == Review("CNV", "DRUSEN", "physiospeck", 0)
    assert annotations.note == Note("see again")
    assert annotations.geometry == EnteredGeometry(3.9, 11.5, 120, Laterality.LEFT, True)
    assert annotations.grid_offset.right_mm == 0.5
    assert (len(annotations.get_calipers(0)), len(annotations.get_edits())) == (1, 1)
    assert not annotations.unverified_types
    store.apply(index.delete_setting(identity, Review))
    assert store.load().get(identity).review is None


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("reviews-1.sqlite", make_identity([0])),
        ("reviews-1-volumes.sqlite", COMPLETE),
        ("reviews-1-volumes.sqlite", make_identity(patient=Patient())),
    ],
    ids=["named-image", "named-volume", "unnamed-volume"],
)
def test_migration_incomplete_key_is_unverified_until_reviewed_again(store, name, identity):
    copy_released_store(name, store)
    annotations = store.load().get(identity)
    assert annotations.review is None
    assert annotations.outdated_review.model == "physiospeck"
    assert {Review, Note} <= annotations.unverified_types
    assert annotations.note == Note("see again")
    assert annotations.get_calipers()
    save(store, identity, CORRECTED)
    annotations = store.load().get(identity)
    assert (annotations.review, annotations.outdated_review) == (CORRECTED, None)
    assert annotations.note == Note("see again")


def test_migration_edit_by_one_patient_keeps_shared_note_for_other(store):
    copy_released_store("reviews-1.sqlite", store)
    save(store, make_identity([0]), Note("private"))
    other = make_identity([0], Patient("8"))
    assert store.load().get(other).note == Note("see again")


@pytest.mark.parametrize(
    "assignment",
    [
        "value = '{'",
        "value = CAST(X'22FFFE' AS TEXT)",
        "value = replace(value, '4', '-4')",
        "value = 7",
        "kind = CAST(X'FF' AS TEXT)",
        "saved = 1e300",
    ],
)
def test_load_corrupt_row_affects_only_that_annotation(store, assignment):
    other = make_identity(range(50, 59))
    save(store, COMPLETE, AGREED, Note("intact"))
    save(store, other, CORRECTED)
    execute(store, f"UPDATE annotations SET {assignment} WHERE id = 1")
    index = store.load()
    assert index.get(COMPLETE) == replace(NO_ANNOTATIONS, note=Note("intact"), corrupt_row_count=1)
    assert (index.get(other).review, index.get(other).corrupt_row_count) == (CORRECTED, 0)
    save(store, COMPLETE, CORRECTED)
    assert store.load().get(COMPLETE).review == CORRECTED


def test_store_newer_or_corrupt_file_is_reported_and_unchanged(store):
    change = store.load().save(COMPLETE, CALIPER)
    store.apply(change)
    execute(store, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(InputError, match="newer octviewer"):
        store.apply(change)
    store.path.write_text(content := "not a database" * 99)
    with pytest.raises(InputError, match="cannot be used"):
        store.apply(change)
    assert store.path.read_text() == content


@pytest.mark.parametrize(
    ("end", "spacing_um", "expected"),
    [
        ((30, 40), (4, 12), "394 µm"),
        ((30, 40), (4, None), "50 px"),
        ((0, 40), (4, None), "160 µm"),
    ],
)
def test_caliper_anisotropic_pixels_uses_both_spacings(end, spacing_um, expected):
    assert Caliper(0, (0, 0), end).format_length(*spacing_um) == expected
