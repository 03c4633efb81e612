import shutil
import sys
import threading

import cv2
import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from octviewer.core.errors import InputError
from octviewer.gui.error_dialogs import ExceptionHook
from octviewer.gui.workers import wait_until_idle
from tests.support.window import get_visible_text, open_and_wait, press_keys
from tests.support.writers import SyntheticVolume, write_heyex_xml


def get_row_texts(window):
    roles = Qt.ItemDataRole
    index = window.review.worklist.model.index(0)
    return [
        index.data(role)
        for role in (roles.DisplayRole, roles.ToolTipRole, roles.AccessibleTextRole)
    ]


def test_hide_details_removes_identifiers_from_review(window, tmp_path, synthetic_bscans):
    volume = SyntheticVolume(np.stack([synthetic_bscans["healthy"]] * 2))
    open_and_wait(window, write_heyex_xml(tmp_path / "Testname", volume).parent)
    press_keys(window, "n", "ask Dr Jones", Qt.Key.Key_Escape, "a")

    def find_identifiers():
        text = "\n".join([get_visible_text(window), *get_row_texts(window)])
        return [identifier for identifier in identifiers if identifier in text]

    identifiers = ["Testname", "TEST-1", "1960", "2024", "Jones", str(tmp_path)]
    assert find_identifiers() == identifiers
    window.hide_details_action.trigger()
    assert find_identifiers() == []
    wait_until_idle(window)
    assert find_identifiers() == []


def test_hide_details_masks_error_messages_and_rejected_images(window, scan_directory):
    Image.new("L", (300, 300), 90).save(scan_directory / "letter.png")
    open_and_wait(window, scan_directory / "empty.jpg", scan_directory / "letter.png")
    viewer = window.review.viewer
    press_keys(window, "h")
    assert viewer.notice.text() == "The file is unreadable."
    assert window.review.findings.description.text() == ""
    press_keys(window, Qt.Key.Key_Down)
    assert viewer.notice.text().startswith("Hidden")
    assert not viewer.canvas.main_pane.bscan.image.any()


def test_hide_details_masks_burned_in_text_in_image_and_thumbnail(
    window, tmp_path, synthetic_bscans
):
    image = synthetic_bscans["healthy"].copy()
    cv2.putText(image, "TESTNAME", (200, 60), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    Image.fromarray(image).save(path := tmp_path / "labelled.png")
    open_and_wait(window, path)
    bscan_item = window.review.viewer.canvas.main_pane.bscan
    bscan_id = window.review.worklist.current_item.bscan_id

    def get_thumbnail_text_maximum():
        window.review.worklist.table.grab()  # painting a row requests its thumbnail
        wait_until_idle(window)
        thumbnail = window.review.worklist.thumbnails.get(bscan_id)
        return max(thumbnail.pixelColor(x, 10).red() for x in range(thumbnail.width()))

    assert window.review.findings.headline.text() == "NORMAL"
    assert bscan_item.image[:70].max() == 255
    assert get_thumbnail_text_maximum() > 150
    window.hide_details_action.trigger()
    assert bscan_item.image is None or bscan_item.image[:70].max() < 150
    assert get_thumbnail_text_maximum() < 100
    assert bscan_item.image[:70].max() < 150
    assert bscan_item.image.max() > 150


@pytest.mark.parametrize("workspace_name", ["Phantom", "Train"])
def test_hide_details_shortcut_in_other_workspace_removes_paths(
    window, tmp_path, qtbot, workspace_name
):
    model_directory = shutil.copytree(window.session.bundle.directory, tmp_path / "Testname model")
    window.model_menu.select_model(str(model_directory))
    directory = tmp_path / "Testname"
    directory.mkdir()
    (directory / "Testname.png").touch()
    window.workspaces.switch_to(workspace_name).open_paths([directory])
    wait_until_idle(window, timeout_s=90)
    assert "Testname" in get_visible_text(window).replace("Testname model", "")
    qtbot.keyClick(window, "h")
    wait_until_idle(window, timeout_s=90)
    assert "Testname" not in get_visible_text(window)
    assert str(tmp_path) not in get_visible_text(window)


def test_error_dialog_with_hidden_details_collapses_message(window, monkeypatch):
    for module in (sys, threading):
        monkeypatch.setattr(module, "excepthook", module.excepthook)
    ExceptionHook(window, lambda: True)
    sys.excepthook(InputError, InputError("Testname.dcm does not exist"), None)
    box = window.findChild(QMessageBox)
    assert "Testname" not in box.text()
    assert box.detailedText() == "Testname.dcm does not exist"
    box.close()
