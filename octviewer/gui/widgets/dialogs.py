"""Message boxes and the save dialog."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget


def ask_save_path(parent: QWidget, title: str, default_path: str, name_filter: str) -> Path | None:
    """A file name entered without an extension gets that of `default_path`."""
    dialog = QFileDialog(parent, title, default_path, name_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(default_path).suffix)
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path


def show_message(parent: QWidget, title: str, text: str, *, details: str = "") -> None:
    """`details` stay collapsed behind a Show Details button."""
    box = _create_message_box(parent, title, text, QMessageBox.StandardButton.Ok)
    box.setDetailedText(details)
    box.open()


def ask_confirmation(
    parent: QWidget, question: str, verb: str, action: Callable[[], object]
) -> None:
    box = _create_message_box(parent, verb, question, QMessageBox.StandardButton.Cancel)
    box.addButton(verb, QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: action())
    box.setDefaultButton(QMessageBox.StandardButton.Cancel)
    box.open()


def _create_message_box(
    parent: QWidget, title: str, text: str, button: QMessageBox.StandardButton
) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, button, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box
