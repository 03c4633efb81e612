from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QObject

from octviewer.gui.review.annotation_controller import AnnotationController
from octviewer.gui.workers import shutdown_runners, wait_until_idle
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Patient
from octviewer.storage.annotations import Note
from octviewer.storage.identity import VolumeIdentity
from tests.support.window import open_and_wait
from tests.support.writers import SyntheticVolume, write_dicom

IDENTITY = VolumeIdentity("key", ("bscan",), None, is_v1_key_complete=False)


@pytest.fixture
def controller(qapp):
    parent = QObject()
    yield AnnotationController(parent)
    shutdown_runners(parent)


def test_save_during_reload_is_never_hidden(controller):
    notes = []
    controller.changed.connect(lambda: notes.append(controller.index.get(IDENTITY).note))
    controller.reload()
    controller.save(IDENTITY, Note("typed"))
    wait_until_idle(controller)
    assert notes == [Note("typed")] * 2


def test_save_before_shutdown_reaches_store(controller):
    for text in ("a", "ab", "abc"):
        controller.save(IDENTITY, Note(text))
    shutdown_runners(controller)
    assert controller.store.load().get(IDENTITY).note == Note("abc")


def test_save_failure_is_reported_and_reverted(controller, qtbot):
    controller.store.path.parent.mkdir()
    controller.store.path.write_text("not a database" * 99)
    with qtbot.captureExceptions() as exceptions:
        controller.save(IDENTITY, Note("unsaved"))
        wait_until_idle(controller)
    assert "cannot be used" in str(exceptions[0][1])
    assert controller.index.get(IDENTITY).note is None
    controller.reload()  # the same error is not reported again
    wait_until_idle(controller)


@pytest.mark.parametrize("bscan_count", [3, 4])
def test_displayed_volume_replaced_by_other_patient_gets_new_identity(
    fake_engine, open_window, tmp_path, synthetic_bscans, bscan_count
):
    bscans = np.stack([np.roll(synthetic_bscans["healthy"], shift, 1) for shift in range(4)])
    volume = SyntheticVolume(bscans[:3])
    write_dicom(path := tmp_path / "scan.dcm", volume)
    window = open_window()
    open_and_wait(window, path)
    controller = window.review.controller
    controller.save_annotation(Note("first patient"))
    write_dicom(path, replace(volume, bscans=bscans[:bscan_count], patient=Patient("2", "Other")))
    window.review.scrub(1)
    wait_until_idle(window)
    assert controller.identity == VolumeIdentity.from_volume(open_volume(path))
    assert controller.annotations.note is None
    assert {result.patient.id for result in controller.state.analysis.results} == {"2"}
