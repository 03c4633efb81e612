"""Widgets and de-identification shared by the parts of the Train workspace."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QLabel, QPushButton, QScrollArea, QWidget

from octviewer.core.errors import format_user_error
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_container,
    create_row_layout,
)
from octviewer.gui.widgets.text import (
    TextFilter,
    capitalize_message,
    create_label,
    escape_tooltip,
    format_short_path,
)

DATASET_HINT = (
    "A directory with a subdirectory for each label, a CSV file with the columns file and label, "
    "or a phantom export."
)
MASK_SET_HINT = (
    "A mask set (classes.json, train/images, train/masks), or a directory of mask sets and "
    "labeled scans."
)
HIDDEN_MESSAGE = "turn off Hide patient details to see the message"


class FilteredLabel(QLabel):
    """A wrapping label whose text and tooltip pass through a TextFilter. Hidden while empty."""

    def __init__(self, text_filter: TextFilter, role: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.hide()
        self.setProperty("role", role)
        self.setSizePolicy(create_label(wrap=True).sizePolicy())
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._text_filter = text_filter
        self._content = "", "", ""
        text_filter.toggled.connect(self._update_text)

    def set_content(self, text: str, placeholder: str = HIDDEN_MESSAGE, tooltip: str = "") -> None:
        self._content = text, capitalize_message(placeholder), tooltip
        self._update_text()

    def _update_text(self) -> None:
        text, placeholder, tooltip = self._content
        self.setText(self._text_filter.apply(text, placeholder))
        self.setToolTip(self._text_filter.apply(tooltip and escape_tooltip(tooltip), ""))
        self.setVisible(bool(text))


def format_task_error(error: Exception) -> str:
    """The message of an input or I/O error. Any other error is a bug, and is raised again."""
    if (message := format_user_error(error)) is None:
        raise error
    return capitalize_message(message)


class JobForm(QWidget):
    """The base class of the forms: a scrollable `body` above an error label and a start button."""

    def __init__(self, start_text: str, text_filter: TextFilter) -> None:
        super().__init__()
        self.setMinimumWidth(360)
        self._start_text = start_text
        self.error_label = FilteredLabel(text_filter, "warning")
        self.start_button = QPushButton(start_text)
        self.start_button.setProperty("role", "primary")
        # Taking the focus commits the value that is being typed.
        self.start_button.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.body = create_column_layout(margins=(14, 10, 14, 8))
        scroll_area = QScrollArea(widgetResizable=True)
        scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll_area.setWidget(create_container(self.body))
        footer = create_column_layout(self.error_label, self.start_button, margins=(14, 0, 14, 10))
        self.setLayout(create_column_layout(scroll_area, footer, stretch=scroll_area))

    def show_queue_state(self, *, is_busy: bool) -> None:
        self.start_button.setText("Add to queue" if is_busy else self._start_text)

    def show_validation(self, *, is_valid: bool, error: str = "") -> None:
        self.error_label.set_content(capitalize_message(error))
        self.start_button.setEnabled(is_valid)


class DatasetChooser(QWidget):
    """The path of a labeled data set, and buttons to select another."""

    path_selected = Signal(object)

    def __init__(self, text_filter: TextFilter, empty_text: str = "No data set selected") -> None:
        super().__init__()
        self._empty_text = empty_text
        self._label = FilteredLabel(text_filter)
        self.row = create_row_layout(
            self._label,
            create_button("Directory…", self._browse_directory),
            create_button("CSV…", self._browse_manifest),
            stretch=self._label,
        )
        self.setLayout(self.row)
        self.show_path(None)

    def show_path(self, path: Path | None) -> None:
        if path:
            self._label.set_content(format_short_path(path), "Path hidden", str(path))
        else:
            self._label.set_content(self._empty_text, self._empty_text)

    def _browse_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Select a labeled data set"):
            self.path_selected.emit(Path(directory))

    def _browse_manifest(self) -> None:
        filters = "Tables (*.csv *.tsv *.txt);;All files (*)"
        if path := QFileDialog.getOpenFileName(self, "Select a table of labels", "", filters)[0]:
            self.path_selected.emit(Path(path))
