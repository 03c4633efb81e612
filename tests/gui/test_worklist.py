import csv
import shutil
import threading
from random import Random

import pytest
from PIL import Image
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QFileDialog, QLabel, QLineEdit, QPushButton

from octviewer.analysis.service import AnalysisService
from octviewer.classification.results import Status
from octviewer.gui.review.worklist_model import ROW_HEIGHT
from octviewer.gui.workers import wait_until_idle
from tests.support.browsing import assert_screen_consistent, is_settled, perform_random_action
from tests.support.window import (
    CONTROL,
    LEFT_BUTTON,
    NO_MODIFIER,
    get_item,
    list_item_stems,
    open_and_wait,
    press_keys,
)


def click_row(qtbot, window, row):
    viewport = window.review.worklist.table.viewport()
    qtbot.mouseClick(viewport, LEFT_BUTTON, pos=QPoint(150, row * ROW_HEIGHT + 20))


def write_multipage_tiff(path, images):
    first_page, *other_pages = map(Image.fromarray, images)
    first_page.save(path, save_all=True, append_images=other_pages)
    return path


def test_worklist_sort_and_filters_select_expected_items(window, qtbot):
    panel = window.review.worklist
    assert list_item_stems(window) == ["oedema", "drusen", "healthy", "empty"]
    assert window.status_corner.count_label.text() == "4 of 4 B-scans analyzed"
    panel.order.setFocus()
    qtbot.keyClick(panel.order, Qt.Key.Key_Down)
    confidences = [item.results[0].prediction.confidence for item in panel.model.items[:3]]
    assert confidences == sorted(confidences)
    qtbot.keyClick(panel.order, Qt.Key.Key_Down)
    assert list_item_stems(window) == ["drusen", "empty", "healthy", "oedema"]
    panel.status.set_value(Status.ERROR)
    assert list_item_stems(window) == ["empty"]
    panel.status.set_value(None)
    panel.label.set_value("DRUSEN")
    assert list_item_stems(window) == ["drusen"]
    qtbot.keyClicks(panel.search, "HEAL")
    assert (list_item_stems(window), window.review.scene) == ([], None)
    assert window.review.viewer.notice.text() == "No scan matches the filters."
    panel.label.set_value(None)
    assert (list_item_stems(window), panel.count.text().strip()) == (["healthy"], "1 of 4 scans")


def test_worklist_sort_keeps_selected_item(window, qtbot):
    click_row(qtbot, window, 2)
    window.review.worklist.order.setFocus()
    press_keys(window, Qt.Key.Key_End)
    assert list_item_stems(window)[0] == "drusen"
    assert window.review.worklist.current_item.file_name == "healthy.png"


def test_selection_of_unreadable_file_clears_previous_scan(window, qtbot):
    review = window.review
    press_keys(window, "1", Qt.Key.Key_Down)
    assert review.findings.headline.text() == "DRUSEN"
    assert "DRUSEN" in review.viewer.caption.text()
    assert len(review.findings.details.probabilities.bars) == 9
    click_row(qtbot, window, 3)
    wait_until_idle(window)
    pane = review.viewer.canvas.main_pane
    assert review.findings.description.text() == "Empty file"
    assert (pane.bscan.image, pane.overlay.image) == (None, None)
    assert review.findings.confidence.text() == ""


def test_selected_scan_is_analyzed_first_and_cancelled_analysis_resumes(
    fake_engine, open_window, scan_directory, qtbot, monkeypatch
):
    release_event = threading.Event()
    analyze_files = AnalysisService.analyze_files

    def analyze_after_release(*args, **kwargs):
        release_event.wait(30)
        yield from analyze_files(*args, **kwargs)

    monkeypatch.setattr(AnalysisService, "analyze_files", analyze_after_release)
    window = open_window()
    corner = window.status_corner
    window.open_paths([scan_directory])
    qtbot.waitUntil(lambda: corner.count_label.text() == "1 of 4 B-scans analyzed")
    click_row(qtbot, window, list_item_stems(window).index("oedema"))
    qtbot.waitUntil(lambda: list_item_stems(window)[0] == "oedema")
    assert window.review.worklist.table.currentIndex().row() == 0

    qtbot.mouseClick(corner.cancel_button, LEFT_BUTTON)
    release_event.set()
    wait_until_idle(window)
    assert corner.count_label.text() == "2 of 4 B-scans analyzed"
    assert corner.cancel_button.text() == "Resume"
    qtbot.mouseClick(corner.cancel_button, LEFT_BUTTON)
    wait_until_idle(window)
    assert corner.count_label.text() == "4 of 4 B-scans analyzed"
    assert corner.cancel_button.isHidden()


def test_dropped_file_opens_at_key_bscan_with_name_as_plain_text(
    window, qapp, tmp_path, synthetic_bscans
):
    path = write_multipage_tiff(tmp_path / "<b>x.tif", synthetic_bscans.values())
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(path)])
    arguments = QPointF(500, 300), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, NO_MODIFIER
    for event_type in (QDragEnterEvent, QDropEvent):
        qapp.sendEvent(window, event_type(*arguments))
    wait_until_idle(window)
    assert list_item_stems(window) == ["<b>x"]
    assert window.review.viewer.strip.bscan_index == 2
    labels = [label for label in window.findChildren(QLabel) if "<b>" in label.text()]
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}
    assert "&lt;b&gt;x" in window.review.worklist.model.index(0).data(Qt.ItemDataRole.ToolTipRole)


def test_window_reopened_restores_recent_directory_and_layout(window, open_window, qtbot):
    window.review.moveSplitter(340, 1)
    window.close()
    reopened = open_window()
    qtbot.mouseClick(reopened.welcome.recent.findChild(QPushButton), LEFT_BUTTON)
    wait_until_idle(reopened)
    assert len(list_item_stems(reopened)) == 4
    assert reopened.review.sizes()[0] == pytest.approx(340, abs=5)


@pytest.mark.parametrize("large_worklist_size", [1, 5000])
def test_model_change_replaces_every_prediction(window, tmp_path, monkeypatch, large_worklist_size):
    monkeypatch.setattr("octviewer.gui.review.session._LARGE_WORKLIST_SIZE", large_worklist_size)
    bundle_directory = shutil.copytree(window.session.bundle.directory, tmp_path / "other")
    card = bundle_directory / "card.json"
    card.write_bytes(card.read_bytes().replace(b'"NORMAL"', b'"HEALTHY"'))
    window.model_menu.select_model(str(bundle_directory))
    wait_until_idle(window)
    assert window.session.worklist.analyzed_count == 4
    assert get_item(window, "healthy").prediction.label == "HEALTHY"
    assert window.review.findings.details.probabilities.bars[0].name == "HEALTHY"
    window.model_menu.aboutToShow.emit()
    checked = [action.text() for action in window.model_menu.actions() if action.isChecked()]
    assert checked == [f"{tmp_path.name}/other", "segmentation"]


def test_export_shortcuts_write_table_and_view(window, qtbot, tmp_path):
    def accept_save_dialog():
        dialog = window.findChildren(QFileDialog)[-1]
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(tmp_path / "saved"))
        dialog.accept()

    for modifier in (CONTROL, CONTROL | Qt.KeyboardModifier.ShiftModifier):
        with qtbot.waitActive(window):
            window.activateWindow()
        QTimer.singleShot(0, accept_save_dialog)
        with qtbot.waitSignal(window.exports.saved):
            qtbot.keyClick(window, Qt.Key.Key_E, modifier)
    rows = csv.DictReader((tmp_path / "saved.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == ["DME", "DRUSEN", "NORMAL", ""]
    with Image.open(tmp_path / "saved.png") as view:
        assert view.size == window.review.viewer.figure.size().toTuple()


def test_random_browsing_never_displays_stale_overlay(
    window, scan_directory, synthetic_bscans, tmp_path, qapp
):
    other_directory = tmp_path / "other"
    other_directory.mkdir()
    write_multipage_tiff(other_directory / "pages.tif", synthetic_bscans.values())
    shutil.copyfile(scan_directory / "drusen.png", other_directory / "healthy.png")
    rng = Random(1)
    for _ in range(80):
        perform_random_action(window, [scan_directory, other_directory], rng, 0.04)
        rng.choice([qapp.processEvents, qapp.processEvents, lambda: wait_until_idle(window)])()
        assert_screen_consistent(window)
    wait_until_idle(window)
    assert is_settled(window)
    assert_screen_consistent(window)


def test_prefetched_scene_is_discarded_when_file_changes(window, scan_directory):
    shutil.copyfile(scan_directory / "healthy.png", scan_directory / "drusen.png")
    press_keys(window, Qt.Key.Key_Down)
    assert window.review.viewer.name.text() == "drusen.png"
    assert window.review.findings.headline.text() == "NORMAL"
    assert_screen_consistent(window)


def test_deleted_directory_shows_error_notice(window, scan_directory):
    shutil.rmtree(scan_directory)
    press_keys(window, Qt.Key.Key_Down)
    assert "No such file" in window.review.viewer.notice.text()
    assert_screen_consistent(window)


def test_demo_with_shipped_model_end_to_end_labels_and_measures(open_window, qtbot, monkeypatch):
    monkeypatch.setattr("octviewer.gui.demo._BSCAN_COUNT", 7)
    window = open_window()
    qtbot.mouseClick(window.welcome.demo_button, LEFT_BUTTON)
    wait_until_idle(window, timeout_s=180)
    items = window.review.worklist.model.items
    assert all(item.file_name.startswith("Simulated") for item in items)
    assert {"CNV", "MH", "DME", "NORMAL"} <= {item.prediction.label for item in items}
    assert window.status_corner.device_label.text() == "CPU"
    assert_screen_consistent(window)


def test_open_paths_empty_directory_shows_notice(window, tmp_path):
    (directory := tmp_path / "no scans").mkdir()
    open_and_wait(window, directory)
    assert window.review.viewer.notice.text() == "No scans were found."
