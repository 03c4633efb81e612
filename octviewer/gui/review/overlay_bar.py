"""The controls that select an overlay."""

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QHBoxLayout, QWidget

from octviewer.classification.card import ClassifierCard
from octviewer.classification.heatmaps import CamMethod
from octviewer.gui.edition import disable_full_edition_choices
from octviewer.gui.widgets.controls import SpacingSpinBox, ValueComboBox
from octviewer.physics.intensity_model import (
    AXIAL_UM_LIMITS,
    RANGE_DB_LIMITS,
    DisplayTransform,
    IntensityModel,
)
from octviewer.presentation.overlays import (
    OverlayKind,
    OverlaySettings,
    format_network_layer,
    list_overlay_kinds,
)

_TRANSFORM_NAMES = {
    DisplayTransform.LOG: "Log scale",
    DisplayTransform.HEYEX: "HEYEX export",
    DisplayTransform.FOURTH_ROOT: "Fourth root",
    DisplayTransform.LINEAR: "Linear",
}


class OverlayBar(QWidget):
    changed = Signal()

    def __init__(self, card: ClassifierCard) -> None:
        super().__init__()
        self.kind = ValueComboBox("Overlay", {OverlayKind.NONE: ""})
        self.label = ValueComboBox[str | None]("Heatmap target label", {None: ""})
        self.method = ValueComboBox(
            "Heatmap method", {method: method.value for method in CamMethod}
        )
        disable_full_edition_choices(self.method)
        self.layer = ValueComboBox[str | None]("Heatmap target layer", {None: ""})
        self.display_transform = ValueComboBox(
            "The display transform that the image was exported with", _TRANSFORM_NAMES
        )
        min_db, max_db = RANGE_DB_LIMITS
        self.range_db = QDoubleSpinBox(minimum=min_db, maximum=max_db, decimals=0, suffix=" dB")
        self.range_db.setValue(IntensityModel.range_db)
        self.range_db.setToolTip(
            "The dynamic range from black to white, which image files do not record"
        )
        self.axial_spacing = SpacingSpinBox(*AXIAL_UM_LIMITS, placeholder="Axial spacing?")
        self.axial_spacing.setToolTip(
            "Axial pixel spacing, from 0.5 to 50 µm: 3.87 on a Spectralis, 1.96 on a Cirrus"
        )
        self.axial_spacing.setFixedWidth(145)
        self._transform_known = self._spacing_known = False
        self._height = 0
        self._axial_um_by_height: dict[int, float] = {}
        self.axial_spacing.valueChanged.connect(self._on_spacing_changed)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for box in (self.kind, self.label, self.method, self.layer, self.display_transform):
            layout.addWidget(box)
            box.currentIndexChanged.connect(self._on_control_changed)
        for spin_box in (self.range_db, self.axial_spacing):
            layout.addWidget(spin_box)
            spin_box.setKeyboardTracking(False)
            spin_box.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
            spin_box.valueChanged.connect(self._on_control_changed)
        layout.addStretch()
        self.set_model_card(card)

    @property
    def settings(self) -> OverlaySettings:
        intensity_model = IntensityModel(self.display_transform.value, self.range_db.value())
        return OverlaySettings(
            self.kind.value,
            self.label.value,
            self.method.value,
            self.layer.value,
            intensity_model,
            dict(self._axial_um_by_height),
        )

    def set_model_card(self, card: ClassifierCard) -> None:
        self.kind.set_choices({kind: kind.value for kind in list_overlay_kinds(card)})
        self.label.set_choices(
            {None: "For the prediction", **{name: f"For {name}" for name in card.labels.names}}
        )
        earlier_layers = card.architecture.list_layers()[:-1][::-1]
        self.layer.set_choices(
            {
                None: "Last layer",
                **{name: format_network_layer(name).capitalize() for name in earlier_layers},
            }
        )
        disable_full_edition_choices(self.layer)
        self._update_visibility()

    def set_known_metadata(
        self, height: int, *, transform_known: bool, spacing_known: bool
    ) -> None:
        """Hide the fields that the file specifies. An entered spacing applies by image `height`."""
        self._transform_known = transform_known
        self._spacing_known = spacing_known
        self._update_visibility()
        if height != self._height:
            self._height = height
            with QSignalBlocker(self.axial_spacing):
                self.axial_spacing.setValue(self._axial_um_by_height.get(height, 0))

    def reset_intensity_model(self) -> None:
        self._axial_um_by_height.clear()
        self.axial_spacing.setValue(0)
        self.display_transform.set_value(IntensityModel.transform)
        self.range_db.setValue(IntensityModel.range_db)

    def _on_spacing_changed(self) -> None:
        self._axial_um_by_height.pop(self._height, None)
        if axial_um := self.axial_spacing.value_um:
            self._axial_um_by_height[self._height] = axial_um

    def _on_control_changed(self) -> None:
        self._update_visibility()
        self.changed.emit()

    def _update_visibility(self) -> None:
        is_physics_map = self.kind.value in (OverlayKind.SPECKLE, OverlayKind.ATTENUATION)
        for box in (self.label, self.method, self.layer):
            box.setVisible(self.kind.value == OverlayKind.HEATMAP)
        needs_transform = is_physics_map and not self._transform_known
        self.display_transform.setVisible(needs_transform)
        self.range_db.setVisible(
            needs_transform and self.display_transform.value == DisplayTransform.LOG
        )
        self.axial_spacing.setVisible(is_physics_map and not self._spacing_known)
