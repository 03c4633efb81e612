"""Outlines, findings, segmentation edits and calipers, driven with mouse and keyboard events."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QInputDialog

from octviewer.gui.workers import wait_until_idle
from octviewer.presentation.en_face import EnFaceKind
from octviewer.segmentation.classes import SegmentationClass
from tests.support.window import (
    CONTROL,
    LEFT_BUTTON,
    drag_mouse,
    map_from_image,
    open_and_wait,
    press_keys,
    send_keys,
)
from tests.support.writers import write_heyex_xml

REDO = CONTROL | Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def window(fake_engine, open_window, tmp_path, visits):
    """A window on B-scan 1 of a healthy eye's seven."""
    volume = replace(visits[1], bscans=visits[1].bscans[3:10])
    window = open_window()
    open_and_wait(window, write_heyex_xml(tmp_path / "export", volume).parent)
    select_bscan(window, 1)
    return window


def select_bscan(window, bscan_index):
    window.review.select_bscan(bscan_index)
    wait_until_idle(window)


def drag(window, *pixels):
    canvas = window.review.viewer.canvas
    canvas.scene().prepareForPaint()
    drag_mouse(canvas.viewport(), *(map_from_image(canvas, *pixel) for pixel in pixels))
    wait_until_idle(window)


def click(window, pixel, button=LEFT_BUTTON):
    canvas = window.review.viewer.canvas
    canvas.scene().prepareForPaint()
    QTest.mouseClick(canvas.viewport(), button, pos=map_from_image(canvas, *pixel))
    wait_until_idle(window)


def get_segmentation(window):
    return window.review.viewer.tools.bscan.segmentation


def get_retina_row(window):
    boundaries = get_segmentation(window).boundaries
    return float(boundaries.ilm[150] + boundaries["OS_TIPS"][150]) / 2


def paint_irf(window):
    press_keys(window, "p")
    row = get_retina_row(window)
    drag(window, (120, row), (150, row), (180, row))


def list_irf_areas(window):
    return window.review.controller.state.measurements.lesions.get_areas_px("IRF").tolist()


def trigger_export(window, monkeypatch, text, directory):
    monkeypatch.setattr("octviewer.gui.review.exports.ask_save_path", lambda *_: directory)
    [action] = [action for action in window.exports._actions if text in action.text()]
    action.trigger()
    wait_until_idle(window)


def test_brush_updates_outline_findings_strip_and_map_then_undo_and_redo(window):
    review = window.review
    tools = review.viewer.tools
    table = review.findings.table
    assert table.values["IRF"] == "0 nL"
    paint_irf(window)
    painted_value = table.values["IRF"]
    volume = review.controller.volume
    slice_um = 1000 * abs(volume.scan_lines[1].start_mm[1] - volume.scan_lines[0].start_mm[1])
    expected_nl = (60 * 11 + np.pi * 5.5**2) * volume.axial_um * volume.lateral_um * slice_um / 1e6
    assert float(painted_value.split()[0]) == pytest.approx(expected_nl, rel=0.1)
    assert np.nanmax(tools.layer.curves["IRF"].getData()[0]) == pytest.approx(185, abs=2)
    assert np.flatnonzero(review.viewer.strip.compute_fluid_fractions()["IRF"]).tolist() == [1]
    assert review.findings.edit_summary.text() == "Edited: IRF on B-scan 2"
    table.clicked.emit("IRF")
    wait_until_idle(window)
    assert review.controller.state.en_face_kind == EnFaceKind.IRF

    select_bscan(window, 3)
    assert not len(tools.layer.curves["IRF"].getData()[0])
    press_keys(window, "z", modifier=CONTROL)
    assert (tools.bscan.index, table.values["IRF"]) == (1, "0 nL")
    press_keys(window, "z", modifier=REDO)
    assert table.values["IRF"] == painted_value


def test_eraser_removes_selected_class_and_stores_no_empty_stroke(window):
    paint_irf(window)
    row = get_retina_row(window)
    press_keys(window, "et")
    click(window, (150, row))
    assert len(window.review.controller.annotations.marks) == 1
    press_keys(window, "ttt]]")
    click(window, (150, row))
    assert get_segmentation(window).lesions[int(row), [130, 150]].tolist() == [
        SegmentationClass.IRF,
        0,
    ]


def test_drag_interrupted_by_bscan_change_is_discarded(window):
    canvas = window.review.viewer.canvas
    press_keys(window, "p")
    start, middle, end = (map_from_image(canvas, x, 100) for x in (100, 150, 200))
    QTest.mousePress(canvas.viewport(), LEFT_BUTTON, pos=start)
    QTest.mouseMove(canvas.viewport(), middle)
    assert get_segmentation(window).lesions.any()
    select_bscan(window, 2)
    QTest.mouseMove(canvas.viewport(), end)
    QTest.mouseRelease(canvas.viewport(), LEFT_BUTTON, pos=end)
    assert not window.review.controller.annotations.marks
    assert not get_segmentation(window).lesions.any()


def test_control_points_are_added_moved_and_deleted(window):
    press_keys(window, "b")
    row = float(get_segmentation(window).boundaries.bm[250])
    for x, offset in ((200, 0), (300, 0), (250, 20)):
        click(window, (x, row + offset))
    assert get_segmentation(window).boundaries.bm[250] == pytest.approx(row + 20, abs=2)
    drag(window, (250, row + 20), (250, row + 30), (250, row + 40))
    assert get_segmentation(window).boundaries.bm[250] == pytest.approx(row + 40, abs=2)
    assert "Largest PED height" in window.review.findings.table.values
    click(window, (250, row + 40), Qt.MouseButton.RightButton)
    [edit] = window.review.controller.annotations.marks
    assert len(edit.points) == 2


def test_interpolation_is_one_undo_step_persists_and_is_exported(
    window, open_window, tmp_path, monkeypatch
):
    paint_irf(window)
    press_keys(window, "i", modifier=CONTROL)
    assert "on two B-scans" in window.statusBar().currentMessage()
    select_bscan(window, 4)
    paint_irf(window)
    press_keys(window, "i", "i", modifier=CONTROL)
    areas = list_irf_areas(window)
    assert np.flatnonzero(areas).tolist() == [1, 2, 3, 4]
    press_keys(window, "z", modifier=CONTROL)
    assert np.flatnonzero(list_irf_areas(window)).tolist() == [1, 4]
    press_keys(window, "z", modifier=REDO)

    trigger_export(window, monkeypatch, "masks as PN", tmp_path / "masks")
    masks = [np.array(Image.open(path)) for path in sorted((tmp_path / "masks").glob("*.png"))]
    assert [(mask == SegmentationClass.IRF).sum() for mask in masks] == areas
    trigger_export(window, monkeypatch, "edited masks", tmp_path / "edited")
    assert len(list((tmp_path / "edited/train/masks").iterdir())) == 2

    other_window = open_window()
    open_and_wait(other_window, tmp_path / "export")
    assert list_irf_areas(other_window) == areas


def test_caliper_is_dragged_named_hidden_and_deleted(window):
    def get_calipers():
        return window.review.controller.annotations.get_calipers()

    def list_labels():
        return [label.toPlainText() for label in window.review.viewer.tools.caliper_tool.labels]

    press_keys(window, "m")
    drag(window, (100, 100), (100, 150), (100, 200))
    drag(window, (100, 200), (100, 250), (100, 300))
    press_keys(window, Qt.Key.Key_Escape)
    drag(window, (100, 200), (130, 200), (160, 200))
    [caliper] = get_calipers()
    assert [*caliper.start, *caliper.end] == pytest.approx([160, 100, 160, 300], abs=3)

    send_keys(Qt.Key.Key_F2)
    dialog = window.findChild(QInputDialog)
    dialog.setTextValue("<b>Testname</b>")
    dialog.accept()
    assert list_labels()[0].startswith("<b>Testname</b>: ")
    window.hide_details_action.trigger()
    wait_until_idle(window)
    drag(window, (160, 300), (160, 280), (160, 260))
    assert "Testname" not in list_labels()[0]
    assert get_calipers()[0].name == "<b>Testname</b>"
    window.review.viewer.tools.caliper_tool.delete_selected()
    assert not get_calipers()
    window.review.undo()
    assert len(get_calipers()) == 1


def test_hidden_details_draw_nothing_over_masked_pixels(window):
    layer = window.review.viewer.tools.layer
    press_keys(window, "p")
    drag(window, (100, 15), (150, 15), (200, 15))
    press_keys(window, "i")
    drag(window, (300, 15), (350, 15), (400, 15))

    def get_top_rows():
        rows = [np.nan_to_num(layer.curves[name].getData()[1], nan=999) for name in ("IRF", "ILM")]
        return [positions.min() for positions in rows]

    assert max(get_top_rows()) < 20
    window.hide_details_action.trigger()
    wait_until_idle(window)
    assert min(get_top_rows()) > 40
    assert layer.fill.image is None
