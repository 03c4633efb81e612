import csv
from unittest.mock import patch

import cv2
import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QEvent, QMimeData, QObject, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication, QComboBox, QFileDialog, QLabel, QLineEdit, QWidget

from octviewer.gui.workers import wait_until_idle
from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset, save_preset
from octviewer.phantom.renderer import Renderer, Stage
from octviewer.phantom.sampling import sample_eyes
from octviewer.scans.pixels import build_bscan
from tests.support.commands import run_command

LEFT_BUTTON = Qt.MouseButton.LeftButton
SMALL = {"scan.rows": 124, "scan.columns": 128, "scan.axial_um": 15.48}


class PhantomDriver:
    """Operates the Phantom workspace with mouse and keyboard events."""

    def __init__(self, window, qtbot):
        self.window = window
        self.qtbot = qtbot
        qtbot.keyClick(window, Qt.Key.Key_2, Qt.KeyboardModifier.ControlModifier)
        self.workspace = window.workspaces.currentWidget()

    @property
    def phantom(self):
        return self.workspace.editor.phantom

    def wait_until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=30_000)

    def wait_for_image(self):
        preview = self.workspace.preview
        self.wait_until(lambda: preview.rendered and preview.rendered.phantom == self.phantom)
        return preview.view.image

    def click(self, widget):
        position = QPoint(8, widget.height() // 2)  # a check box is narrower than its widget
        self.qtbot.mouseClick(widget, LEFT_BUTTON, pos=position)

    def press_shortcut(self, key):
        target = QApplication.focusWidget() or self.window
        self.qtbot.keyClick(target, key, Qt.KeyboardModifier.ControlModifier)

    def type_text(self, field, text, *, submit=True):
        field.setFocus()
        field.selectAll()
        self.qtbot.keyClicks(field, text)
        if submit:
            self.qtbot.keyClick(field, Qt.Key.Key_Return)

    def select_item(self, box, prefix):
        self.qtbot.keyClicks(box, prefix)

    def select_tab(self, tabs, page):
        bar = tabs.tabBar()
        self.qtbot.mouseClick(bar, LEFT_BUTTON, pos=bar.tabRect(tabs.indexOf(page)).center())
        return page

    def find_row(self, key):
        self.press_shortcut(Qt.Key.Key_F)
        self.qtbot.keyClicks(QApplication.focusWidget(), key)
        QApplication.processEvents()
        return self.workspace.control_panel.form.rows[key]

    def drag(self, widget, *fractions):
        points = [QPoint(int(x * widget.width()), int(y * widget.height())) for x, y in fractions]
        self.qtbot.mousePress(widget, LEFT_BUTTON, pos=points[0])
        for point in points[1:]:
            self.qtbot.mouseMove(widget, point)
        self.qtbot.mouseRelease(widget, LEFT_BUTTON, pos=points[-1])

    def drop_path(self, path):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(path)])
        action = Qt.DropAction.CopyAction
        modifier = Qt.KeyboardModifier.NoModifier
        self.window.dropEvent(QDropEvent(QPointF(), action, data, LEFT_BUTTON, modifier))

    def save_as(self, button, path):
        def accept_dialog(dialog):
            dialog.selectFile(str(path))
            return True

        with patch.object(QFileDialog, "exec", accept_dialog):
            self.click(button)


@pytest.fixture
def driver(fake_engine, open_window, qtbot, monkeypatch):
    """Uses a small fundus image, which would otherwise dominate the run time."""
    monkeypatch.setattr("octviewer.gui.phantom.fundus_panel._IMAGE_SIZE", 64)
    return PhantomDriver(open_window(), qtbot)


@pytest.fixture
def small_preset(driver, tmp_path):
    """A preset file with small images, which has been dropped on the window."""
    path = tmp_path / "small.toml"
    save_preset(replace_parameters(load_preset(), SMALL), path)
    driver.drop_path(path)
    return path


def read_column(table, column):
    return [table.item(row, column).text() for row in range(table.rowCount())]


def collect_text(workspace):
    texts = [workspace.reference.view.caption]
    texts += [widget.toolTip() for widget in workspace.findChildren(QWidget)]
    texts += [label.text() for label in workspace.findChildren(QLabel)]
    texts += [field.displayText() for field in workspace.findChildren(QLineEdit)]
    for box in workspace.findChildren(QComboBox):
        texts += map(box.itemText, range(box.count()))
    return "\n".join(texts)


def test_slider_drag_is_one_undo_step_and_keeps_noise(driver):
    controls = driver.workspace.control_panel
    initial = driver.wait_for_image()
    row = driver.find_row("lesion.severity")
    driver.drag(row.slider, (0.7, 0.5), (0.8, 0.5), (1.1, 0.5))
    assert (driver.phantom.lesion.severity, row.field.text()) == (1, "1")
    dragged = driver.wait_for_image()
    assert np.array_equal(dragged, Renderer().render_image(driver.phantom))
    assert np.array_equal(dragged[:20], initial[:20])
    assert not np.array_equal(dragged, initial)

    driver.press_shortcut(Qt.Key.Key_Z)
    assert np.array_equal(driver.wait_for_image(), initial)
    assert not controls.undo_button.isEnabled()
    driver.click(controls.redo_button)
    driver.click(controls.new_noise_button)
    assert not np.array_equal(driver.wait_for_image()[:20], initial[:20])
    driver.click(controls.new_eye_button)
    assert driver.phantom.lesion.severity == 1
    assert driver.phantom.eye != load_preset().eye

    row = driver.find_row("pose.tilt_deg")
    sampled_tilt = driver.phantom.pose.tilt_deg
    driver.type_text(row.field, "12.5")
    driver.click(row.reset_button)
    assert driver.phantom.pose.tilt_deg == sampled_tilt
    driver.click(controls.reset_button)
    assert np.array_equal(driver.wait_for_image(), initial)

    fundus_view = driver.workspace.fundus_panel.view
    driver.wait_until(lambda: not fundus_view.is_dimmed)
    driver.drag(fundus_view, (0.5, 0.6), (0.5, 0.75))
    assert driver.phantom.pose.slice_y_mm == pytest.approx(1.5, abs=0.15)


def test_typed_values_are_validated_saved_and_reopened(driver, qtbot, tmp_path):
    controls = driver.workspace.control_panel
    row = controls.form.rows["noise.frames"]
    error_label = row.error_label
    driver.type_text(row.field, "500")
    assert error_label.text() == "noise.frames is 500: the allowed range is 1 to 100 ×"
    driver.wait_until(lambda: error_label.visibleRegion().boundingRect() == error_label.rect())
    assert (driver.phantom.noise.frames, row.field.text()) == (9, "9")
    driver.type_text(row.field, "16")
    assert not error_label.isVisible()

    layers = driver.select_tab(controls.tabs, controls.layer_table)
    cell = layers.cells["layers.RPE.index"]
    position = layers.table.visualItemRect(cell).center()
    qtbot.mouseClick(layers.table.viewport(), LEFT_BUTTON, pos=position)
    for text in ("1.5", "2"):
        qtbot.keyClick(layers.table, Qt.Key.Key_F2)
        driver.type_text(QApplication.focusWidget(), text)
        QApplication.processEvents()
    assert "the allowed range is 1 to 1.8" in layers.selected_row.error_label.text()
    assert (driver.phantom.layers.RPE.index, cell.text()) == (1.5, "1.5")
    assert layers.selected_row.field.text() == "1.5"

    edited = driver.phantom
    driver.save_as(controls.save_button, tmp_path / "edited")
    assert load_preset(tmp_path / "edited.toml") == edited
    driver.select_item(controls.preset, "p")
    assert driver.wait_for_image().shape == (224, 224)
    assert driver.phantom.pathology == edited.pathology
    driver.drop_path(tmp_path / "edited.toml")
    assert (driver.phantom, controls.preset.currentText()) == (edited, "edited.toml")


def test_prediction_and_heatmap_belong_to_displayed_image(driver):
    preview = driver.workspace.preview
    paints = []

    class PaintRecorder(QObject):
        def eventFilter(self, view, event):
            if event.type() == QEvent.Type.Paint:
                label = preview.prediction_panel.label.text()
                paints.append((view.image, preview.result, label, view.overlays))
            return False

    recorder = PaintRecorder()
    preview.view.installEventFilter(recorder)
    driver.wait_for_image()
    driver.wait_until(lambda: paints and paints[-1][1])
    driver.select_item(driver.workspace.control_panel.pathology, "N")
    last_image = driver.wait_for_image()
    driver.wait_until(lambda: paints[-1][0] is last_image and paints[-1][1])
    preview.view.removeEventFilter(recorder)
    assert not driver.workspace.control_panel.form.rows["lesion.size"].isEnabled()

    classifier = driver.window.session.classifier
    for image, result, label, overlays in paints:
        if result is None:
            assert (label, list(overlays)) == ("…", [])
        else:
            (expected,) = classifier.predict([build_bscan(image)])
            np.testing.assert_array_equal(result.model_input, expected.model_input)
            assert label == expected.prediction.label
    assert len({id(result) for _, result, *_ in paints if result}) == 2
    assert any(overlays for *_, overlays in paints)


def test_live_panels_follow_parameter_change(driver):
    workspace = driver.workspace
    preview = workspace.preview
    renderer = Renderer()
    driver.type_text(driver.find_row("noise.frames").field, "4")
    driver.click(preview.boundaries_checkbox)
    driver.click(preview.masks_checkbox)
    wait_until_idle(workspace)
    for stage, view in zip(Stage, workspace.stages_panel.views, strict=True):
        assert np.array_equal(view.image, renderer.render_stage_image(driver.phantom, stage))
    assert len(preview.view.boundaries) == 15
    assert preview.rendered.masks.legend[0][0] == "Intraretinal fluid"

    panel = driver.select_tab(workspace.tabs, workspace.signal_panel)
    driver.drag(preview.view, (0.5, 0.5))
    driver.wait_until(lambda: panel.column_label.text().startswith("A-scan 25"))
    column = int(panel.column_label.text().split()[1].rstrip("."))
    detected = renderer.render_intensity(driver.phantom)[:, column]
    assert panel.detected_curve.yData == pytest.approx(10 * np.log10(detected), abs=1e-3)
    assert panel.contrast_label.text().endswith("theoretical 0.500")
    assert panel.histogram_curve.yData == pytest.approx(panel.theory_curve.yData, abs=0.4)


def test_fit_reduces_distance_and_is_one_undo_step(driver, small_preset, tmp_path):
    workspace = driver.workspace
    fit_controller = workspace.fit_controller
    panel = workspace.statistics_panel
    scans = tmp_path / "scans"
    scans.mkdir()
    (scans / "corrupt.png").touch()
    driver.drop_path(scans)
    driver.wait_until(lambda: "empty file" in workspace.reference.task.message.text())
    assert not fit_controller.button.isEnabled()

    def read_ks_distance():
        return read_column(panel.distance_table, 1)[0]

    for take in (1, 2):
        values = {"noise.snr_db": 10, "display.white_db": 9, "take": take}
        image = Renderer().render_image(replace_parameters(driver.phantom, values))
        Image.fromarray(image).save(scans / f"{take}.png")
    driver.drop_path(scans)
    driver.wait_until(lambda: read_ks_distance() != "–")
    assert float(read_ks_distance()) > 0.2
    assert len(set(read_column(panel.statistics_table, 2))) == 7
    assert workspace.reference.view.caption == "REAL  scans · 1 of 2 sampled"

    driver.type_text(driver.find_row("optics.axial_fwhm_um").field, "9")
    initial = driver.phantom
    driver.click(fit_controller.button)
    driver.wait_until(lambda: fit_controller.task.message.text().startswith("Fitted"))
    driver.wait_until(lambda: float(read_ks_distance()) < 0.05)
    assert driver.phantom.display.white_db == pytest.approx(9, abs=1.5)
    assert driver.phantom.optics.axial_fwhm_um == 9
    expected_eyes = sample_eyes(driver.phantom, 3, 0, ["optics.axial_fwhm_um"])
    assert list(workspace.editor.state.sample_eyes(3, seed=0)) == list(expected_eyes)
    driver.click(workspace.control_panel.undo_button)
    assert driver.phantom == initial
    assert not fit_controller.task.isVisible()

    driver.select_item(panel.is_cohort, "2")
    assert read_ks_distance() == "–"
    driver.wait_until(lambda: read_ks_distance() != "–")


def test_hide_patient_details_removes_every_path_and_burned_in_name(driver, tmp_path):
    workspace = driver.workspace
    directory = tmp_path / "Doe, Jane"
    directory.mkdir()
    image = Renderer().render_image(load_preset()).copy()
    cv2.putText(image, "DOE JANE", (150, 50), cv2.FONT_HERSHEY_SIMPLEX, 1, 230, 2)
    Image.fromarray(image).save(directory / "Doe.png")
    save_preset(replace_parameters(load_preset(), SMALL), directory / "Doe.toml")
    (directory / "Doe.tif").touch()
    for name in ("Doe.toml", "Doe.png", "Doe.tif"):
        driver.drop_path(directory / name)
        wait_until_idle(workspace)
    driver.type_text(workspace.sweep_panel.eye_count, "1")
    driver.click(workspace.export_button)
    driver.select_item(workspace.export_dialog.is_random, "C")
    driver.type_text(workspace.export_dialog.directory_edit, str(directory / "export"))
    wait_until_idle(workspace)
    identified_text = collect_text(workspace)
    assert identified_text.count("Doe") >= 5  # preset, caption, error, output field, export report
    assert workspace.reference.view.image[20:60].max() >= 230

    driver.window.hide_details_action.setChecked(True)
    assert "Doe" not in collect_text(workspace)
    assert not workspace.reference.view.image[20:60].any()
    assert workspace.reference.view.image.any()
    driver.window.hide_details_action.setChecked(False)
    assert collect_text(workspace) == identified_text

    driver.window.hide_details_action.setChecked(True)
    driver.drop_path(directory / "Doe.tif")
    wait_until_idle(workspace)
    assert "failed" in workspace.reference.task.message.text()
    assert "Doe" not in collect_text(workspace)

    driver.click(workspace.export_button)
    driver.type_text(workspace.export_dialog.directory_edit, str(tmp_path / "hidden"))
    wait_until_idle(workspace)
    assert (tmp_path / "hidden/labels.csv").read_text().endswith(",phantom,custom\n")


def test_sweep_csv_matches_command(driver, small_preset, tmp_path):
    panel = driver.select_tab(driver.workspace.tabs, driver.workspace.sweep_panel)
    driver.type_text(panel.eye_count, "2", submit=False)
    driver.type_text(panel.axes[0].values_edit, "0.2, 7")
    assert "the allowed range is 0 to 1" in panel.task.message.text()
    driver.type_text(panel.axes[0].values_edit, "0.25, 0.45, 0.65")
    driver.wait_until(lambda: not panel.task.is_running)
    assert [len(line.xData) for line in panel.plots[0].plot.listDataItems()] == [3, 3, 3]
    driver.save_as(panel.save_button, tmp_path / "window.csv")
    options = "--preset", small_preset, "--count", "2"
    assert run_command("sweep", *options, "--out", tmp_path / "command.csv") == 0
    assert (tmp_path / "window.csv").read_text() == (tmp_path / "command.csv").read_text()


def test_unsaved_edits_are_restored_at_next_launch(driver, small_preset, open_window, qtbot):
    driver.type_text(driver.find_row("noise.snr_db").field, "25")
    driver.window.close()
    assert PhantomDriver(open_window(), qtbot).phantom == driver.phantom


def test_export_matches_command_and_is_cancelled_on_close(driver, small_preset, tmp_path):
    workspace = driver.workspace
    dialog = workspace.export_dialog
    output_directory = tmp_path / "window"
    driver.type_text(driver.find_row("noise.snr_db").field, "25")
    driver.click(workspace.export_button)
    assert dialog.edits_label.text() == "noise.snr_db=25"
    for name, checkbox in dialog.pathologies.items():
        if name not in ("NORMAL", "MH"):
            driver.click(checkbox)
    driver.type_text(dialog.directory_edit, str(output_directory), submit=False)
    driver.type_text(dialog.eye_count, "0")
    assert "the allowed range is 1 to 100000" in dialog.error_label.text()
    driver.type_text(dialog.eye_count, "3")
    driver.wait_until(lambda: workspace.export_task.message.text().startswith("Exported 6 eyes"))

    options = "--preset", small_preset, "--set", "snr_db=25", "--count", "3"
    options += "--pathology", "NORMAL,MH"
    assert run_command("simulate", *options, "--out", tmp_path / "command") == 0
    table = (output_directory / "labels.csv").read_text()
    assert table == (tmp_path / "command/labels.csv").read_text()
    labels = [row["label"] for row in csv.DictReader(table.splitlines())]
    assert labels == ["NORMAL"] * 3 + ["MH"] * 3

    driver.click(workspace.export_task.action_button)
    driver.wait_until(lambda: driver.window.session.worklist.analyzed_count == 6)
    driver.window.workspaces.switch_to("Phantom")

    before = sorted(output_directory.iterdir())
    driver.click(workspace.export_button)
    driver.type_text(dialog.eye_count, "100000")
    driver.wait_until(lambda: workspace.export_task.progress.value() > 0)
    driver.window.close()
    assert sorted(output_directory.iterdir()) == before
