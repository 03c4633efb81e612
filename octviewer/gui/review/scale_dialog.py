"""Entering a volume's pixel spacing, B-scan order and laterality."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QWidget

from octviewer.gui.widgets.controls import SpacingSpinBox, ValueComboBox
from octviewer.gui.widgets.text import create_label
from octviewer.physics.intensity_model import (
    AXIAL_UM_LIMITS,
    BSCAN_SPACING_UM_LIMITS,
    LATERAL_UM_LIMITS,
)
from octviewer.scans.geometry import get_slice_um, needs_bscan_order
from octviewer.scans.volume import Laterality, Volume
from octviewer.storage.annotations import EnteredGeometry

_LATERALITY_NAMES = {None: "Unknown", Laterality.RIGHT: "Right (OD)", Laterality.LEFT: "Left (OS)"}
_ORDER_NAMES = {None: "Unknown", False: "Top (superior)", True: "Bottom (inferior)"}


class ScaleDialog(QDialog):
    entered = Signal(object)
    """With an EnteredGeometry, which has None wherever the file's value was kept."""

    def __init__(self, volume: Volume, geometry: EnteredGeometry, parent: QWidget) -> None:
        """`volume` is as read from the file, without `geometry` applied."""
        super().__init__(parent)
        self.setWindowTitle("Pixel spacing and laterality")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._volume = volume
        self._file_spacing_um: dict[SpacingSpinBox, float | None] = {}
        self.axial = SpacingSpinBox(*AXIAL_UM_LIMITS)
        self.lateral = SpacingSpinBox(*LATERAL_UM_LIMITS)
        self.bscan_spacing = SpacingSpinBox(*BSCAN_SPACING_UM_LIMITS)
        self.order = ValueComboBox[bool | None]("First B-scan", _ORDER_NAMES)
        self.order.setToolTip("A Spectralis scans from inferior to superior")
        is_order_entered = geometry.bottom_first is not None
        self.order.set_value(geometry.bottom_first if is_order_entered else volume.bottom_first)
        self.laterality = ValueComboBox[Laterality | None]("Laterality", _LATERALITY_NAMES)
        self.laterality.set_value(volume.laterality or geometry.laterality)
        self.laterality.setEnabled(volume.laterality is None)
        form = QFormLayout(self)
        form.addRow(create_label("An entered spacing overrides the file’s.", "muted"))
        for title, box, file_um, entered_um in (
            ("Axial pixel spacing", self.axial, volume.axial_um, geometry.axial_um),
            ("Lateral pixel spacing", self.lateral, volume.lateral_um, geometry.lateral_um),
            ("B-scan spacing", self.bscan_spacing, get_slice_um(volume), geometry.slice_um),
        ):
            box.setValue(file_um or 0)
            self._file_spacing_um[box] = box.value_um  # rounded to the box's precision
            if entered_um:
                box.setValue(entered_um)
            form.addRow(title, box)
        form.addRow("First B-scan", self.order)
        form.addRow("Laterality", self.laterality)
        form.setRowVisible(self.bscan_spacing, volume.bscan_count > 1)
        form.setRowVisible(self.order, needs_bscan_order(volume))
        button_types = QDialogButtonBox.StandardButton
        form.addRow(buttons := QDialogButtonBox(button_types.Save | button_types.Cancel))
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.accepted.connect(self._on_accepted)

    def _on_accepted(self) -> None:
        axial_um, lateral_um, slice_um = (
            None if box.value_um == file_um else box.value_um
            for box, file_um in self._file_spacing_um.items()
        )
        laterality = None if self._volume.laterality else self.laterality.value
        bottom_first = None if self.order.value == self._volume.bottom_first else self.order.value
        self.entered.emit(EnteredGeometry(axial_um, lateral_um, slice_um, laterality, bottom_first))
