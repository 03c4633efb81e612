import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from octviewer.gui.workers import wait_until_idle
from octviewer.scans.discovery import open_volumes
from octviewer.scans.volume import Patient
from octviewer.storage.annotations import Caliper
from tests.support.synthetic_images import draw_bscan
from tests.support.window import (
    CONTROL,
    get_item,
    list_item_stems,
    open_and_wait,
    press_keys,
    send_keys,
)
from tests.support.writers import SyntheticVolume, write_dicom, write_heyex_xml

Key = Qt.Key
NOTE = "see again, a scan has a flaw"
"""Contains the letters of the shortcuts that review a scan and change the view."""


def correct_label(window, qtbot, label):
    menu = window.review.findings.review_bar.correct_button.menu()
    menu.popup(QPoint())
    qtbot.keyClick(menu, str(window.session.bundle.card.labels.names.index(label) + 1))
    window.activateWindow()  # the offscreen platform leaves a closed popup active
    wait_until_idle(window)


def get_notes(window):
    items = window.session.worklist.items
    notes = {item.bscan_id.path.stem: item.annotations.note for item in items}
    return {stem: note.text for stem, note in notes.items() if note}


def get_reviews(window):
    items = window.session.worklist.items
    return {item.bscan_id.path.stem: item.review.label for item in items if item.review}


def get_displayed_stem(window):
    return window.review.displayed_item.bscan_id.path.stem


def test_agree_twice_before_next_scan_loads_reviews_one_scan(window):
    press_keys(window, "aa")
    assert get_reviews(window) == {"oedema": "DME"}
    assert get_displayed_stem(window) == "drusen"


def test_note_after_correction_belongs_to_corrected_scan(window, qtbot):
    correct_label(window, qtbot, "CNV")
    press_keys(window, "n", NOTE, Key.Key_Return)
    assert (get_reviews(window), get_notes(window)) == ({"oedema": "CNV"}, {"oedema": NOTE})
    assert get_displayed_stem(window) == "drusen"
    assert window.review.findings.review_bar.note_edit.text() == ""


def test_correction_updates_findings_and_filters(window, qtbot):
    findings = window.review.findings
    worklist = window.review.worklist
    press_keys(window, Key.Key_Down)
    correct_label(window, qtbot, "CNV")
    assert findings.review_bar.status_label.text() == "Corrected to CNV from DRUSEN"
    assert findings.headline.text() == "CNV"
    assert "Prediction: DRUSEN" in findings.remarks.text()
    worklist.label.set_value("CNV")
    assert list_item_stems(window) == ["drusen"]
    worklist.label.set_value(None)
    worklist.status.setCurrentText("Not reviewed")
    assert list_item_stems(window) == ["oedema", "healthy", "empty"]


def test_advance_after_correction_that_lowers_priority_skips_no_scan(window, qtbot):
    correct_label(window, qtbot, "NORMAL")
    assert list_item_stems(window)[0] == "drusen"
    press_keys(window, "a")
    assert get_reviews(window) == {"oedema": "NORMAL"}
    assert get_displayed_stem(window) == "drusen"


@pytest.mark.parametrize("key", [Key.Key_Tab, Key.Key_Escape])
def test_leaving_note_keeps_scan_and_restores_shortcuts(window, key):
    press_keys(window, Key.Key_Down, "n", NOTE, key)
    assert QApplication.focusWidget() is window.review.worklist.table
    press_keys(window, "a")
    assert (get_reviews(window), get_notes(window)) == ({"drusen": "DRUSEN"}, {"drusen": NOTE})


def test_canvas_click_returns_focus_to_worklist(window, qtbot):
    press_keys(window, "n")
    qtbot.mouseClick(window.review.viewer.canvas.viewport(), Qt.MouseButton.LeftButton)
    assert QApplication.focusWidget() is window.review.worklist.table


def test_tab_never_focuses_search(window):
    focused_widgets = []
    for _ in range(40):
        send_keys(Key.Key_Tab)
        focused_widgets.append(QApplication.focusWidget())
    assert window.review.findings.review_bar.note_edit in focused_widgets
    assert window.review.worklist.search not in focused_widgets


def test_note_while_agreed_scan_is_still_displayed_belongs_to_it(window):
    press_keys(window, f"an{NOTE}")
    assert (get_reviews(window), get_notes(window)) == ({"oedema": "DME"}, {"oedema": NOTE})


def test_correction_while_agreed_scan_is_still_displayed_belongs_to_it(window, qtbot):
    send_keys("a")
    correct_label(window, qtbot, "CNV")
    assert get_reviews(window) == {"oedema": "CNV"}


@pytest.mark.parametrize(
    ("start_key", "key", "expected_stem"),
    [(Key.Key_Home, Key.Key_Down, "drusen"), (Key.Key_End, Key.Key_Up, "healthy")],
)
def test_note_typed_before_selected_scan_loads_belongs_to_selected_scan(
    window, start_key, key, expected_stem
):
    press_keys(window, start_key)
    send_keys(key, "n", NOTE, "x", Key.Key_Backspace)
    press_keys(window, ".")
    wait_until_idle(window)
    assert (get_reviews(window), get_notes(window)) == ({}, {expected_stem: f"{NOTE}."})


def test_note_on_unreadable_file_triggers_no_shortcut(window):
    press_keys(window, Key.Key_End, "n", NOTE)
    assert not window.session.is_deidentified
    press_keys(window, Key.Key_Home, "a")
    assert (get_reviews(window), get_notes(window)) == ({"oedema": "DME"}, {})


def test_selection_change_during_note_sends_no_text_to_other_scan(window):
    press_keys(window, "n", "first")
    window.review.worklist.select_item(get_item(window, "drusen"))
    wait_until_idle(window)
    press_keys(window, NOTE, Key.Key_Return)
    assert (get_reviews(window), get_notes(window)) == ({}, {"oedema": "first"})


def test_file_replaced_during_note_sends_no_text_to_new_content(window, scan_directory):
    press_keys(window, "n", "first")
    Image.fromarray(draw_bscan(4, hole=True)).save(scan_directory / "oedema.png")
    window.session.load_model(window.session.bundle)
    wait_until_idle(window)
    press_keys(window, NOTE)
    assert window.review.findings.headline.text() == "MH"
    assert (get_reviews(window), get_notes(window)) == ({}, {})


def test_selection_change_closes_correction_menu(window):
    menu = window.review.findings.review_bar.correct_button.menu()
    menu.popup(QPoint())
    window.review.worklist.select_item(get_item(window, "drusen"))
    assert not menu.isVisible()


def test_analysis_completion_keeps_scan_with_focused_note(window, scan_directory):
    window.open_paths([scan_directory])
    window.review.worklist.selection_changed.connect(
        lambda: send_keys("n"), Qt.ConnectionType.SingleShotConnection
    )
    wait_until_idle(window)
    press_keys(window, NOTE)
    assert get_notes(window) == {"drusen": NOTE}


def test_review_shortcuts_in_other_workspace_do_nothing(window, qtbot):
    window.workspaces.switch_to("Train")
    qtbot.keyClick(window, "a")
    assert get_reviews(window) == {}


def test_advance_skips_reviewed_scans_and_undo_restores_correction(window, qtbot):
    press_keys(window, Key.Key_Down, "a", Key.Key_Home)
    correct_label(window, qtbot, "CNV")
    item = get_item(window, "oedema")
    corrected_at = item.annotations.reviewed_at
    correct_label(window, qtbot, "DME")
    assert "oedema.png – Agreed: DME" in window.statusBar().currentMessage()
    press_keys(window, "a")
    assert get_displayed_stem(window) == "healthy"
    press_keys(window, "z", "z", modifier=CONTROL)
    assert get_displayed_stem(window) == "oedema"
    assert (item.review.label, item.annotations.reviewed_at) == ("CNV", corrected_at)


def test_undo_reverts_calipers_and_reviews_in_reverse_order(window):
    review = window.review
    item = review.worklist.current_item
    review.viewer.tools.bscan.save_mark(Caliper(0, (1, 1), (9, 9)))
    press_keys(window, "a", Key.Key_Up)
    review.viewer.tools.bscan.save_mark(Caliper(0, (2, 2), (8, 8)))
    for expected in ((1, True), (1, False), (0, False)):
        press_keys(window, "z", modifier=CONTROL)
        assert (len(item.annotations.marks), item.review is not None) == expected


def test_agree_on_normal_bscan_records_abnormal_key_bscan(window, tmp_path, synthetic_bscans):
    bscans = np.stack([synthetic_bscans[name] for name in ("healthy", "oedema", "oedema")])
    open_and_wait(window, write_heyex_xml(tmp_path / "export", SyntheticVolume(bscans)))
    item = window.review.worklist.current_item
    window.review.select_bscan(0)
    wait_until_idle(window)
    assert window.review.scene.result.prediction.label == "NORMAL"
    press_keys(window, "a")
    assert item.results[item.review.bscan_index].prediction.label == "DME"


def test_review_of_changed_volume_is_outdated_and_decides_nothing(
    window, tmp_path, synthetic_bscans
):
    bscans = [np.roll(synthetic_bscans["healthy"], shift, axis=1) for shift in range(4)]
    bscans[3] = draw_bscan(4, hole=True)
    directory = write_heyex_xml(tmp_path / "export", SyntheticVolume(np.stack(bscans))).parent
    hole_path = open_volumes(directory)[0].get_bscan_path(3)
    shutil.move(hole_path, tmp_path / "missing")
    open_and_wait(window, directory)
    press_keys(window, "a")
    assert window.review.worklist.current_item.review.label == "NORMAL"

    shutil.move(tmp_path / "missing", hole_path)
    open_and_wait(window, directory)
    findings = window.review.findings
    row_text = window.review.worklist.model.index(0).data(Qt.ItemDataRole.AccessibleTextRole)
    assert window.review.worklist.current_item.review is None
    assert findings.headline.text() == "MH"
    assert "out of date" in findings.review_bar.status_label.text().lower()
    assert "out of date" in row_text.lower()


def test_identical_pixels_of_two_patients_share_no_annotations(
    window, qtbot, tmp_path, synthetic_bscans
):
    volume = SyntheticVolume(synthetic_bscans["healthy"][np.newaxis])
    paths = tmp_path / "first.dcm", tmp_path / "second.dcm"
    write_dicom(paths[0], volume)
    write_dicom(paths[1], replace(volume, patient=Patient("TEST-2", "Other", "Person")))
    open_and_wait(window, *paths)
    correct_label(window, qtbot, "CNV")
    press_keys(window, "n", NOTE, Key.Key_Return)
    assert (get_reviews(window), get_notes(window)) == ({"first": "CNV"}, {"first": NOTE})
    assert window.review.viewer.name.text() == "Other, Person"
    assert window.review.findings.review_bar.note_edit.text() == ""
