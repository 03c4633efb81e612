"""Factories for buttons and box layouts."""

from collections.abc import Callable, Iterable

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QPushButton, QVBoxLayout, QWidget

from octviewer.core.resources import get_resource_path

type LayoutItem = QWidget | QLayout | None
"""None is a spacer that takes the remaining space."""
type Margins = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
_NO_MARGINS = 0, 0, 0, 0


def load_icon(name: str) -> QIcon:
    return QIcon(str(get_resource_path("icons", f"{name}.svg")))


def create_button(
    text: str, slot: Callable[[], object], tooltip: str = "", role: str = ""
) -> QPushButton:
    button = QPushButton(text, autoDefault=False)
    button.setToolTip(tooltip)
    button.setProperty("role", role)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.clicked.connect(lambda: slot())  # without Qt's `checked` argument
    return button


def create_icon_button(name: str, slot: Callable[[], object], tooltip: str) -> QPushButton:
    button = create_button("", slot, tooltip, "icon")
    button.setIcon(load_icon(name))
    button.setAccessibleName(name.capitalize())
    return button


def create_row_layout(
    *items: LayoutItem, stretch: LayoutItem = None, spacing: int = 6, margins: Margins = _NO_MARGINS
) -> QHBoxLayout:
    """The item `stretch` takes the remaining width."""
    return _populate_layout(QHBoxLayout(), items, stretch, spacing, margins)


def create_column_layout(
    *items: LayoutItem, stretch: LayoutItem = None, spacing: int = 6, margins: Margins = _NO_MARGINS
) -> QVBoxLayout:
    """The item `stretch` takes the remaining height."""
    return _populate_layout(QVBoxLayout(), items, stretch, spacing, margins)


def create_container(layout: QLayout) -> QWidget:
    container = QWidget()
    container.setLayout(layout)
    return container


def _populate_layout[Layout: QBoxLayout](
    layout: Layout, items: Iterable[LayoutItem], stretch: LayoutItem, spacing: int, margins: Margins
) -> Layout:
    layout.setContentsMargins(*margins)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, item is stretch)
        else:
            layout.addWidget(item, item is stretch)
    return layout
