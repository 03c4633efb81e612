"""The clinic edition's placeholders for features of the full edition."""

from typing import cast

from PySide6.QtCore import Qt
from PySide6.QtGui import QStandardItemModel
from PySide6.QtWidgets import QComboBox, QVBoxLayout, QWidget

from octviewer.core.edition import is_full_edition
from octviewer.gui.widgets.text import create_label


def create_training_notice() -> QWidget:
    """Return the placeholder for the Train workspace."""
    layout = QVBoxLayout(page := QWidget())
    layout.setSpacing(12)
    layout.addStretch(2)
    for label in (
        create_label("Training requires the full edition", "headline"),
        create_label(
            "This is the clinic edition. The full edition also trains and evaluates models."
        ),
        create_label(
            "To use a model trained there, choose Open a model bundle in the Model menu.", "muted"
        ),
    ):
        layout.addWidget(label, alignment=Qt.AlignmentFlag.AlignHCenter)
    layout.addStretch(3)
    return page


def disable_full_edition_choices(box: QComboBox) -> None:
    """In the clinic edition, disable every item of `box` except the first."""
    if is_full_edition():
        return
    box.ensurePolished()
    closed_width = box.sizeHint().width()
    for row in range(1, box.count()):
        item = cast(QStandardItemModel, box.model()).item(row)
        item.setText(f"{item.text()} (full edition)")
        item.setEnabled(False)
    box.view().setMinimumWidth(box.sizeHint().width())
    box.setMaximumWidth(closed_width + 8)
