import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QRectF, Qt

from octviewer.gui.review.scale_dialog import ScaleDialog
from octviewer.gui.widgets.plots import BAR_ROW_HEIGHT
from octviewer.gui.workers import wait_until_idle
from octviewer.presentation.overlays import OverlayKind
from tests.support.synthetic_images import HEIGHT, WIDTH
from tests.support.window import (
    LEFT_BUTTON,
    drag_mouse,
    get_visible_text,
    map_from_image,
    open_and_wait,
    press_keys,
    scroll_wheel,
)


def select_overlay(window, kind):
    press_keys(window, str(list(OverlayKind).index(kind)))
    assert window.review.scene.settings.kind == kind


def drag_from_center(canvas, delta, button):
    center = canvas.rect().center()
    drag_mouse(canvas.viewport(), center, center + delta / 2, center + delta, button=button)


def test_viewer_each_overlay_spans_image_and_has_color_bar(window, qtbot):
    viewer = window.review.viewer
    overlay_item = viewer.canvas.main_pane.overlay
    screenshots = set()
    for kind in OverlayKind:
        select_overlay(window, kind)
        screenshot = viewer.canvas.grab().toImage()
        screenshots.add(bytes(screenshot.constBits()))
        if kind != OverlayKind.NONE:
            overlay_rect = overlay_item.mapRectToView(overlay_item.boundingRect())
            assert overlay_rect == QRectF(0, 0, WIDTH, HEIGHT)
            assert window.review.scene.overlay.title in viewer.color_bar.legend.title
            assert ("not a measurement" in viewer.caption.text()) == kind.startswith("Network")
    assert len(screenshots) == len(OverlayKind)
    qtbot.keyClick(viewer.opacity, Qt.Key.Key_PageUp)
    assert overlay_item.opacity() == pytest.approx(0.7)


def test_attenuation_without_axial_spacing_shows_no_millimeters(window, qtbot, scan_directory):
    def get_units_text():
        plot = window.review.findings.details.profile.plot
        axis_labels = [plot.getAxis(side).labelText for side in ("left", "bottom")]
        legend = window.review.viewer.color_bar.legend
        return " ".join([window.review.viewer.caption.text(), legend.title, *axis_labels])

    select_overlay(window, OverlayKind.ATTENUATION)
    assert "40 dB" in get_units_text()
    assert "mm" not in get_units_text()
    field = window.review.viewer.overlays.axial_spacing
    qtbot.keyClicks(field, "3,87\r")
    wait_until_idle(window)
    assert "3.87 µm" in get_units_text()
    assert "1/mm" in get_units_text()
    assert window.review.scene.settings.axial_um_by_height == {HEIGHT: 3.87}
    open_and_wait(window, scan_directory / "healthy.png")
    assert field.value_um is None


def test_viewer_hover_reads_pixel_and_plots_ascan(window, qtbot, synthetic_bscans):
    viewer = window.review.viewer
    viewer.canvas.zoom(4)
    viewer.canvas.scene().prepareForPaint()
    qtbot.mouseMove(viewer.canvas.viewport(), map_from_image(viewer.canvas, 400.5, 250.5))
    qtbot.waitUntil(lambda: "x 400, y 250" in viewer.readout.text())
    assert viewer.readout.text().endswith(f"value {synthetic_bscans['oedema'][250, 400]}")
    assert window.review.findings.details.profile.title.text().endswith("400")


def test_canvas_side_by_side_links_zoom_pan_and_levels(window, qtbot):
    viewer = window.review.viewer
    canvas = viewer.canvas
    main_pane = canvas.main_pane
    drag_from_center(canvas, QPoint(-60, 20), Qt.MouseButton.RightButton)
    assert (viewer.window_width.value(), viewer.level.value()) == (196, 148)
    assert list(main_pane.bscan.levels) == [50, 245]
    fitted_rect = main_pane.viewRect()
    drag_from_center(canvas, QPoint(80, 0), LEFT_BUTTON)
    assert main_pane.viewRect().left() < fitted_rect.left() - 50

    qtbot.mouseClick(viewer.side_by_side, LEFT_BUTTON)
    qtbot.waitUntil(lambda: main_pane.size() == canvas.plain_pane.size())
    canvas.scene().prepareForPaint()
    initial_width = main_pane.viewRect().width()
    scroll_wheel(canvas.viewport(), map_from_image(canvas, 300, 200), 3)
    assert main_pane.viewRect().width() < 0.7 * initial_width
    expected_rect = pytest.approx(main_pane.viewRect().getRect(), abs=1)
    assert canvas.plain_pane.viewRect().getRect() == expected_rect
    assert canvas.plain_pane.overlay.image is None

    press_keys(window, "sr")
    qtbot.waitUntil(
        lambda: main_pane.viewRect().width() == pytest.approx(fitted_rect.width(), abs=2)
    )
    assert list(main_pane.bscan.levels) == [0, 255]


def test_probability_bar_click_selects_heatmap_label_for_one_scan(window, qtbot):
    review = window.review
    assert review.scene.settings.kind == OverlayKind.NONE
    position = QPoint(30, 2 * BAR_ROW_HEIGHT + 9)
    qtbot.mouseClick(review.findings.details.probabilities, LEFT_BUTTON, pos=position)
    wait_until_idle(window)
    assert "CNV" in review.viewer.caption.text()
    press_keys(window, Qt.Key.Key_Down)
    assert "DRUSEN" in review.viewer.caption.text()
    press_keys(window, Qt.Key.Key_Down)
    assert review.scene.overlay is None


def test_slow_heatmap_after_navigation_belongs_to_displayed_scan(window, monkeypatch):
    library_cams = SimpleNamespace(compute_library_heatmap=lambda *_: np.eye(8, dtype=np.float32))
    monkeypatch.setitem(sys.modules, "octviewer.classification.library_cams", library_cams)
    viewer = window.review.viewer
    viewer.overlays.kind.set_value(OverlayKind.HEATMAP)
    viewer.overlays.layer.set_value("branches.depth")
    viewer.overlays.method.setCurrentText("Grad-CAM")
    press_keys(window, Qt.Key.Key_Right)
    assert viewer.caption.text().startswith("Grad-CAM on the depth branch")
    assert "DRUSEN" in viewer.caption.text()


def test_caliper_and_scale_bar_use_micrometers_after_spacing_is_entered(window, qtbot):
    canvas = window.review.viewer.canvas
    tools = window.review.viewer.tools

    def grab_scale_bar_region():
        image = canvas.grab().toImage().copy(0, canvas.height() - 110, 110, 110)
        return np.array(image.constBits())

    press_keys(window, "m")
    drag_mouse(canvas.viewport(), *(map_from_image(canvas, 400, y) for y in (100, 150, 200)))
    assert tools.caliper_tool.labels[0].toPlainText().endswith(" px")
    region_without_spacing = grab_scale_bar_region()
    qtbot.mouseClick(tools.scale_button, LEFT_BUTTON)
    qtbot.keyClicks(tools.findChild(ScaleDialog).axial, "3,9\r")
    wait_until_idle(window)
    length_text = tools.caliper_tool.labels[0].toPlainText()
    assert float(length_text.removesuffix(" µm")) == pytest.approx(390, abs=12)
    assert window.review.scene.intensity_model.axial_um == 3.9
    assert not np.array_equal(grab_scale_bar_region(), region_without_spacing)
    assert "3.9" in get_visible_text(window)


def test_window_minimum_size_fits_1366_by_768_screen(window):
    assert window.minimumSizeHint().width() <= 1366
    assert window.minimumSizeHint().height() <= 700
