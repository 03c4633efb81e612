"""The controls to agree with a prediction, correct it, and write a note."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QLineEdit, QMenu, QPushButton, QWidget

from octviewer.classification.labels import Labels
from octviewer.gui import theme
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.text import (
    create_label,
    escape_mnemonics,
    escape_tooltip,
    set_text_color,
)
from octviewer.presentation.formatting import format_annotation_warnings, format_review
from octviewer.storage.annotations import Note
from octviewer.storage.identity import VolumeIdentity

_MAX_NOTE_LENGTH = 2000


class ReviewBar(QWidget):
    review_submitted = Signal(object)
    """With the label, or None to agree with the prediction."""
    review_withdrawn = Signal()
    note_submitted = Signal()

    def __init__(self, controller: VolumeController) -> None:
        super().__init__()
        self._controller = controller
        self._note_identity: VolumeIdentity | None = None
        self.status_label = create_label(wrap=True)
        self.agree_button = QPushButton("Agree  A")
        self.correct_button = QPushButton("Correct  C")
        self.correct_button.setProperty("role", "menu")
        self.correct_button.setMenu(QMenu(self))
        self.note_edit = QLineEdit(placeholderText="Note  N", maxLength=_MAX_NOTE_LENGTH)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 4, 0, 0)
        layout.addWidget(self.status_label, 0, 0, 1, 2)
        for column, button in enumerate((self.agree_button, self.correct_button)):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            layout.addWidget(button, 1, column)
        layout.addWidget(self.note_edit, 2, 0, 1, 2)
        self.agree_button.clicked.connect(lambda: self.review_submitted.emit(None))
        self.note_edit.textEdited.connect(self._on_note_edited)
        self.note_edit.returnPressed.connect(self.note_submitted)
        controller.changed.connect(self._refresh)
        self._refresh()

    def set_labels(self, labels: Labels) -> None:
        menu = self.correct_button.menu()
        menu.clear()
        for number, name in enumerate(labels.names, 1):
            mnemonic = f"&{number}" if number < 10 else ""
            submit = partial(self.review_submitted.emit, name)
            add_menu_action(menu, f"{mnemonic}  {escape_mnemonics(name)}", submit)
        menu.addSeparator()
        add_menu_action(menu, "&0  Not reviewed", lambda: self.review_withdrawn.emit())

    def set_note_hidden(self, hidden: bool) -> None:
        """Masks the text instead of filtering it out, so that the note remains editable."""
        modes = QLineEdit.EchoMode
        self.note_edit.setEchoMode(modes.Password if hidden else modes.Normal)
        self._update_note_tooltip()

    def _update_note_tooltip(self) -> None:
        text = self.note_edit.displayText()
        self.note_edit.setToolTip(text and escape_tooltip(text))

    def _on_note_edited(self, text: str) -> None:
        """Saves on every keystroke, so that leaving the volume cannot lose the note."""
        if text.strip():
            self._controller.save_annotation(Note(text))
        else:
            self._controller.delete_setting(Note)

    def _refresh(self) -> None:
        annotations = self._controller.annotations
        identity = self._controller.identity
        # Disabling would move the focus, and the rest of a note would be typed as shortcuts.
        self.setEnabled(identity is not None or self.note_edit.hasFocus())
        warnings = format_annotation_warnings(annotations)
        self.status_label.setText("\n".join([format_review(annotations), *warnings]))
        if warnings or annotations.outdated_review:
            set_text_color(self.status_label, theme.WARNING)
        else:
            set_text_color(self.status_label, theme.TEXT if annotations.review else theme.MUTED)
        text = annotations.note.text if annotations.note else ""
        if identity != self._note_identity or text.strip() != self.note_edit.text().strip():
            self.note_edit.setText(text)
            self.note_edit.setCursorPosition(0)
        self._note_identity = identity
        self._update_note_tooltip()
