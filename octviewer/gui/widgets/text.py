"""Plain-text labels and escaping. By default Qt renders a file name like `<b>x.png` as HTML."""

import html
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QSizePolicy


def create_label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """`role` selects a style in theme.qss. A wrapping label never widens its layout."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setProperty("role", role)
    if wrap:
        policy = label.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        label.setSizePolicy(policy)
    return label


class ElidedLabel(QLabel):
    """A single-line label that elides, since a clipped date can be misread as another date."""

    def __init__(self, role: str) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def paintEvent(self, _: QPaintEvent) -> None:
        rect = self.contentsRect()
        elided_text = self.fontMetrics().elidedText(
            self.text(), Qt.TextElideMode.ElideRight, rect.width()
        )
        with QPainter(self) as painter:
            painter.drawText(
                rect, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, elided_text
            )


class TextFilter(QObject):
    """Replaces free text by a placeholder while Hide patient details is on.

    Paths, user-defined names, errors and logs may all contain a patient's name.
    """

    toggled = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.is_enabled = False

    def set_enabled(self, *, enabled: bool) -> None:
        if enabled != self.is_enabled:
            self.is_enabled = enabled
            self.toggled.emit()

    def apply(self, text: str, placeholder: str) -> str:
        return placeholder if self.is_enabled and text else text


def format_short_path(path: str | Path) -> str:
    """Return the last two components, since the last is often just `model` or `labels.csv`."""
    return Path(*Path(path).parts[-2:]).as_posix()


def set_text_color(label: QLabel, color: str) -> None:
    """Skip an unchanged style sheet, since setting one invalidates the window's layout."""
    if (style_sheet := f"color: {color}") != label.styleSheet():
        label.setStyleSheet(style_sheet)


def set_font_size(painter: QPainter, size_px: int) -> None:
    font = painter.font()
    font.setPixelSize(size_px)
    painter.setFont(font)


def escape_tooltip(text: str) -> str:
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


def escape_mnemonics(text: str) -> str:
    """Escape `text` for a menu or button, where & marks a mnemonic."""
    return text.replace("&", "&&")


def capitalize_message(text: str) -> str:
    """Capitalize an error message, unless it begins with a file name."""
    return text if "." in text.partition(" ")[0] else text[:1].upper() + text[1:]
