import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from octviewer.analysis.service import AnalysisService
from octviewer.core.errors import InputError
from octviewer.gui.workers import wait_until_idle
from octviewer.segmentation.bundle import SegmentationBundle, Thresholds
from octviewer.storage.annotations import EnteredGeometry, Review
from tests.support.annotations import save_annotations
from tests.support.fake_engine import predict_only_normal
from tests.support.window import get_item, list_item_stems, open_and_wait

TIMEOUT_S = 60


@pytest.fixture
def window(fake_engine, open_window, monkeypatch):
    """The classifier calls every B-scan NORMAL, the one with edema too."""
    predict_only_normal(monkeypatch)
    return open_window()


@pytest.fixture
def release_event(window, scan_directory, qtbot, monkeypatch):
    """Opens `scan_directory`, whose segmentation pass blocks until this event is set."""
    event = threading.Event()
    analyze_files = AnalysisService.analyze_files

    def segment_after_release(service, paths, *, segment=True):
        if segment:
            event.wait(TIMEOUT_S)
        yield from analyze_files(service, paths, segment=segment)

    monkeypatch.setattr(AnalysisService, "analyze_files", segment_after_release)
    window.open_paths([scan_directory])
    qtbot.waitUntil(lambda: window.session.is_segmenting, timeout=1000 * TIMEOUT_S)
    yield event
    event.set()


def test_session_lists_predictions_first_then_raises_eye_with_fluid(window, release_event):
    session = window.session
    item = get_item(window, "oedema")
    assert (item.prediction.label, item.is_segmentation_pending) == ("NORMAL", True)
    assert window.status_corner.count_label.text().endswith("of 4 B-scans segmented")

    release_event.set()
    wait_until_idle(window, timeout_s=TIMEOUT_S)
    assert item.prediction.overridden_label == "NORMAL"
    assert list_item_stems(window)[0] == "oedema"
    assert not session.is_incomplete

    bundle = session.segmentation_bundle
    card = replace(bundle.card, thresholds=Thresholds(clear_irf_fraction=1))
    session.load_segmentation_model(SegmentationBundle(bundle.directory, card))
    wait_until_idle(window, timeout_s=TIMEOUT_S)
    assert (item.prediction.label, item.is_segmentation_pending) == ("NORMAL", False)
    assert session.segmentation_bundle.card == card


def test_pending_segmentation_marks_label_provisional_and_blocks_report(
    window, release_event, tmp_path, qtbot, monkeypatch
):
    findings = window.review.findings
    findings.show_prediction(get_item(window, "oedema"), None, window.session.worklist.labels)
    assert findings.description.text() == "Provisional: not yet checked for fluid"

    path = tmp_path / "export"
    monkeypatch.setattr("octviewer.gui.review.exports.ask_save_path", lambda *_: path)
    with pytest.raises(InputError, match="wait for the analysis"):
        window.exports._report_worklist()
    with qtbot.waitSignal(window.exports.saved, timeout=1000 * TIMEOUT_S):
        window.exports._export_table()
    [row] = [line for line in path.read_text("utf-8").splitlines() if "oedema" in line]
    assert row.endswith("not yet checked for fluid")


def test_agreement_before_fluid_is_outdated_but_later_correction_applies(window, scan_directory):
    review = Review("NORMAL", "NORMAL", "model", 0)
    with ThreadPoolExecutor() as executor:  # the UI thread must not open SQLite
        executor.submit(save_annotations, scan_directory / "oedema.png", review).result()
    open_and_wait(window, scan_directory)
    item = get_item(window, "oedema")
    assert (item.review, item.correction, list_item_stems(window)[0]) == (None, None, "oedema")

    window.review.worklist.select_item(item)
    wait_until_idle(window, timeout_s=TIMEOUT_S)
    review_bar = window.review.findings.review_bar
    assert review_bar.status_label.text().startswith("Fluid was found after this review")
    review_bar.review_submitted.emit("NORMAL")
    wait_until_idle(window, timeout_s=TIMEOUT_S)
    assert item.correction == "NORMAL"


def test_entered_lateral_spacing_reaches_the_segmentation(window, scan_directory):
    open_and_wait(window, scan_directory / "oedema.png")
    controller = window.review.controller
    controller.save_annotation(EnteredGeometry(lateral_um=11))
    wait_until_idle(window, timeout_s=TIMEOUT_S)
    assert controller.state.analysis.volume.lateral_um == 11
