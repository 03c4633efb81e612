import shutil
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt

from octviewer.gui.review.follow_up import FollowUpDialog
from octviewer.gui.workers import wait_until_idle
from octviewer.measurement.etdrs import SECTORS
from octviewer.presentation.en_face import EnFaceKind
from octviewer.scans.volume import Patient
from tests.support.window import (
    CONTROL,
    LEFT_BUTTON,
    drag_mouse,
    get_visible_text,
    map_from_image,
    open_and_wait,
    press_keys,
    scroll_wheel,
)
from tests.support.writers import write_heyex_xml


@pytest.fixture
def window(fake_engine, open_window, tmp_path, visits):
    """A window on the first of two visits, which are two volumes of one export."""
    window = open_window()
    window.review.worklist.order.setCurrentText("By name")
    open_and_wait(window, write_heyex_xml(tmp_path / "export", *visits).parent)
    return window


def get_displayed_index(window):
    wait_until_idle(window)
    return window.review.scene.result.bscan_index


def get_central_thickness(window):
    wait_until_idle(window)
    return window.review.controller.state.measurements.compute_sectors()[SECTORS[0]]


def click_last_bscan(qtbot, strip):
    qtbot.mouseClick(strip, LEFT_BUTTON, pos=QPoint(strip.width() - 15, 10))


def compare_visits(window):
    press_keys(window, Qt.Key.Key_Down, "v", Qt.Key.Key_Up, "v")
    return window.review.findChild(FollowUpDialog)


def test_strip_keys_wheel_and_map_select_bscan(window, qtbot):
    review = window.review
    en_face = review.findings.en_face
    assert window.status_corner.count_label.text() == "26 of 26 B-scans analyzed"
    click_last_bscan(qtbot, review.viewer.strip)
    assert get_displayed_index(window) == 12
    press_keys(window, Qt.Key.Key_Left)
    assert get_displayed_index(window) == 11
    scroll_wheel(review.viewer.canvas.viewport(), QPoint(300, 200), 2)
    assert get_displayed_index(window) == 9
    for index, kind in enumerate(EnFaceKind):
        en_face.view_box.set_value(kind)
        wait_until_idle(window)
        assert (review.controller.state.en_face_image is None) == (kind == EnFaceKind.FUNDUS)
        bscan_index = index % 13
        point_mm = QPointF(1, review.controller.volume.scan_lines[bscan_index].start_mm[1] + 0.05)
        position = en_face.map.get_mm_to_widget_transform().map(point_mm).toPoint()
        qtbot.mouseClick(en_face.map, LEFT_BUTTON, pos=position)
        assert get_displayed_index(window) == bscan_index


def test_mouse_annotations_change_measurements_and_persist_in_moved_export(
    window, open_window, tmp_path
):
    def drag_on_image(*pixels):
        drag_mouse(canvas.viewport(), *(map_from_image(canvas, *pixel) for pixel in pixels))

    controller = window.review.controller
    canvas = window.review.viewer.canvas
    tools = window.review.viewer.tools
    window.review.select_bscan(6)
    press_keys(window, "m")
    drag_on_image((100, 100), (120, 150), (140, 200))
    expected_um = np.hypot(40 * controller.volume.lateral_um, 100 * controller.volume.axial_um)
    length_text = tools.caliper_tool.labels[0].toPlainText()
    assert float(length_text.removesuffix(" µm")) == pytest.approx(expected_um, rel=0.04)

    press_keys(window, "i")
    initial_um = get_central_thickness(window)
    raised_row = tools.bscan.segmentation.boundaries.ilm[256] - 40
    drag_on_image((200, raised_row), (256, raised_row), (310, raised_row))
    assert get_central_thickness(window) > initial_um + 30
    press_keys(window, "z", modifier=CONTROL)
    assert get_central_thickness(window) == initial_um

    view = window.review.findings.en_face.map
    transform = view.get_mm_to_widget_transform()
    center = QPointF(*controller.state.measurements.center_mm)
    drag_mouse(view, *(transform.map(center + QPointF(dx, 0)).toPoint() for dx in (0, 1)))
    assert get_central_thickness(window) < initial_um
    assert controller.annotations.grid_offset.right_mm == pytest.approx(1, abs=0.05)

    other_window = open_window()
    other_window.review.worklist.order.setCurrentText("By name")
    open_and_wait(other_window, shutil.copytree(tmp_path / "export", tmp_path / "moved"))
    assert other_window.review.controller.annotations == controller.annotations


def test_volume_is_listed_by_patient_and_keeps_its_bscan(window):
    review = window.review
    assert review.viewer.name.text() == "Testname, Sample"
    review.select_bscan(1)
    press_keys(window, Qt.Key.Key_Down, Qt.Key.Key_Up)
    assert get_displayed_index(window) == 1
    for query, expected_count in (("sample test-1", 2), ("test-2", 0)):
        review.worklist.search.setText(query)
        assert len(review.worklist.model.items) == expected_count


def test_follow_up_links_visits_and_shows_thickness_change(window, qtbot):
    dialog = compare_visits(window)
    visits = dialog.baseline, dialog.follow_up
    assert "2023" in dialog.baseline.title.text()
    assert dialog.change.sectors[SECTORS[0]] < -80
    assert dialog.change_table.values["Central thickness"].startswith("\N{MINUS SIGN}")
    assert dialog.change_table.values.keys() == dialog.baseline.table.values.keys()
    assert dialog.warning.isHidden()
    click_last_bscan(qtbot, dialog.follow_up.strip)
    assert [visit.bscan_index for visit in visits] == [12, 12]
    dialog.baseline.canvas.zoom(3)
    widths = [visit.canvas.main_pane.viewRect().width() for visit in visits]
    assert widths[0] == pytest.approx(widths[1], rel=0.02)
    assert widths[0] < 512


def test_follow_up_different_patient_and_eye_warns_with_details_hidden(
    fake_engine, open_window, tmp_path, visits
):
    window = open_window()
    volume = replace(visits[0], bscans=visits[0].bscans[5:7])
    other_volume = replace(volume, laterality="OS", patient=Patient("TEST-2", "Other", "Person"))
    write_heyex_xml(tmp_path / "pair" / "a", volume)
    write_heyex_xml(tmp_path / "pair" / "b", other_volume)
    open_and_wait(window, tmp_path / "pair")
    dialog = compare_visits(window)
    assert "Testname" in get_visible_text(window)
    window.hide_details_action.trigger()
    wait_until_idle(window)
    assert "Testname" not in get_visible_text(window)
    warning = dialog.warning.text()
    assert "different patients" in warning
    assert "different eyes" in warning
