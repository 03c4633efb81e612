"""Routing the keystrokes of a note to the scan that the note was started for."""

from collections.abc import Callable
from typing import cast

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QTableView, QWidget

from octviewer.presentation.worklist import WorklistItem
from octviewer.storage.identity import VolumeIdentity

_Key = Qt.Key
_EXIT_KEYS = _Key.Key_Escape, _Key.Key_Tab, _Key.Key_Up, _Key.Key_Down, _Key.Key_Home, _Key.Key_End


class NoteGuard(QObject):
    """Buffers typed text while `note_edit` does not hold the note of the target item.

    That is the case while the item is loading or being analyzed, and after it has been replaced.
    Without the buffer, the text would enter another patient's note or trigger shortcuts.
    """

    def __init__(
        self,
        note_edit: QLineEdit,
        table: QTableView,
        select_target: Callable[[], WorklistItem | None],
        get_editable_item: Callable[[], WorklistItem | None],
    ) -> None:
        super().__init__(note_edit)
        self._note_edit = note_edit
        self._select_target = select_target
        self._get_editable_item = get_editable_item
        self._target: WorklistItem | None = None
        self._target_identity: VolumeIdentity | None = None
        self._buffer = ""
        # `table` has the focus while `note_edit` is disabled.
        for widget in (note_edit, table, table.viewport()):
            widget.installEventFilter(self)
        cast(QApplication, QApplication.instance()).focusChanged.connect(self._on_focus_changed)

    def start_note(self) -> None:
        self._target = self._select_target()
        self._target_identity = None
        self._buffer = ""
        self._note_edit.setFocus()
        self.flush_buffer()

    def end_note(self) -> None:
        self._target = None

    def flush_buffer(self) -> None:
        """Call after `note_edit` has been updated."""
        if self._target and self._is_target_editable():
            self._target_identity = self._target.identity
            self._note_edit.setFocus()
            if text := self._buffer:
                self._buffer = ""
                self._note_edit.end(False)
                self._note_edit.insert(text)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        match event.type():
            case QEvent.Type.MouseButtonPress if watched is self._note_edit:
                self.start_note()
            case QEvent.Type.MouseButtonPress:
                self.end_note()
            case QEvent.Type.ShortcutOverride | QEvent.Type.KeyPress:
                if self._target and not self._is_target_editable():
                    return self._buffer_key(cast(QKeyEvent, event))
        return False

    def _is_target_editable(self) -> bool:
        item = self._get_editable_item()
        return bool(
            item and item is self._target and self._target_identity in (None, item.identity)
        )

    def _buffer_key(self, event: QKeyEvent) -> bool:
        """Return whether `event` was consumed."""
        if event.key() in _EXIT_KEYS and not self._note_edit.hasFocus():
            self.end_note()
            return False
        if event.key() in (_Key.Key_Escape, _Key.Key_Tab):
            return False
        if event.type() == QEvent.Type.KeyPress:
            if event.key() == _Key.Key_Backspace:
                self._buffer = self._buffer[:-1]
            elif event.text().isprintable():
                self._buffer += event.text()
        event.accept()
        return True

    def _on_focus_changed(self, old: QWidget | None, new: QWidget | None) -> None:
        """A widget is None when the window's activation changes, which does not end the note."""
        if new is self._note_edit:
            if self._target is None:
                self._target = self._select_target()
                self._target_identity = self._target.identity if self._target else None
                self._buffer = ""
        elif old and new and old.isEnabled():
            self.end_note()
