"""The B-scan viewer: the canvas with its header, legend and display controls."""

import math

from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import (
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QPushButton,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from octviewer.classification.card import ClassifierCard
from octviewer.gui import theme
from octviewer.gui.review.badges import STATUS_NAMES
from octviewer.gui.review.bscan_strip import BScanStrip
from octviewer.gui.review.canvas import BScanCanvas
from octviewer.gui.review.measurement_bar import MeasurementBar
from octviewer.gui.review.overlay_bar import OverlayBar
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.images import ColorBar, Legend
from octviewer.gui.widgets.text import ElidedLabel, create_label, escape_tooltip
from octviewer.presentation.colormaps import get_overlay_lut
from octviewer.presentation.formatting import (
    format_patient_fields,
    format_probability,
    format_visit,
)
from octviewer.presentation.measurement_text import format_layer_name
from octviewer.presentation.overlays import Overlay, OverlayKind
from octviewer.presentation.scene import Scene
from octviewer.presentation.worklist import WorklistItem

_FULL_WINDOW = 256
_MIDDLE_LEVEL = 128


class Viewer(QWidget):
    def __init__(self, card: ClassifierCard, controller: VolumeController) -> None:
        super().__init__()
        self._scene: Scene | None = None
        self._pixel: tuple[int, int] | None = None
        self.overlays = OverlayBar(card)
        self.canvas = BScanCanvas()
        self.color_bar = ColorBar()
        self._controller = controller
        self._item: WorklistItem | None = None
        self.tools = MeasurementBar(controller, self.canvas)
        self.strip = BScanStrip(controller)
        self.name = ElidedLabel("title")
        self.patient = ElidedLabel("muted")
        self.opacity = _create_slider("Opacity", 0, 100, 60)
        self.window_width = _create_slider("Window", 8, 2 * _FULL_WINDOW, _FULL_WINDOW)
        self.level = _create_slider("Level", 0, _FULL_WINDOW, _MIDDLE_LEVEL)
        self.side_by_side = _create_button("Side by side")
        self.side_by_side.setCheckable(True)
        self.reset_button = _create_button("Reset")
        self.reset_button.setToolTip("Reset zoom, window and level")
        self.caption = create_label(role="muted", wrap=True)
        self.layer_means = create_label(role="muted", wrap=True)
        self._overlay_legend = QFrame()
        self.readout = create_label(role="muted", wrap=True)
        self.readout.setWordWrap(False)
        self.notice = create_label(role="muted", wrap=True)
        self.notice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.notice.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.figure = QFrame()
        """The region that is exported as an image. It excludes the patient header."""
        self.figure.setObjectName("canvas")
        self._build_layout()

        self.opacity.valueChanged.connect(self._apply_display_settings)
        self.window_width.valueChanged.connect(self._apply_display_settings)
        self.level.valueChanged.connect(self._apply_display_settings)
        self.side_by_side.toggled.connect(self.canvas.set_side_by_side)
        self.reset_button.clicked.connect(self.reset)
        self.canvas.right_dragged.connect(self._on_right_dragged)
        self.canvas.hovered.connect(self._update_readout)
        controller.changed.connect(self._refresh_header)
        self._apply_display_settings()

    def show_item(self, item: WorklistItem | None) -> None:
        """`item` has passed through the privacy filter."""
        self._item = item
        self.name.setText(item.format_title() if item else "")
        self.name.setToolTip(
            escape_tooltip(item.tooltip_path) if item and item.tooltip_path else ""
        )
        self._refresh_header()

    def show_scene(self, scene: Scene | None) -> None:
        self._scene = scene
        self.canvas.show_scene(scene)
        legend = None
        if scene and (overlay := scene.overlay):
            title = f"{overlay.title} ({overlay.unit})"
            legend = Legend(title, overlay.scale, get_overlay_lut(overlay.kind))
        self.color_bar.set_legend(legend)
        self.caption.setText(scene.caption if scene else "")
        self.layer_means.setText(
            _format_layer_means(scene.overlay) if scene and scene.overlay else ""
        )
        self.layer_means.setVisible(bool(self.layer_means.text()))
        self._overlay_legend.setVisible(bool(scene and scene.settings.kind != OverlayKind.NONE))
        bscan = scene.result.bscan if scene else None
        self.tools.bscan.set_scene(scene)
        if bscan and (volume := self._controller.volume):
            self.overlays.set_known_metadata(
                bscan.shape[0],
                transform_known=bool(bscan.intensity_scale),
                spacing_known=bool(volume.axial_um),
            )
        self._update_readout(self._pixel)

    def reset(self) -> None:
        self.window_width.setValue(_FULL_WINDOW)
        self.level.setValue(_MIDDLE_LEVEL)
        self.canvas.fit_to_view()

    def _refresh_header(self) -> None:
        fields = []
        if item := self._item:
            volume = self._controller.volume
            laterality = volume.laterality if volume else None
            if laterality or item.acquisition_date:
                fields.append(format_visit(laterality, item.acquisition_date))
            patient_fields = format_patient_fields(item.patient)
            if item.has_patient:  # the first field is the title
                fields += [*patient_fields[1:], item.file_name]
            else:
                fields += [*patient_fields, item.directory]
        text = " · ".join(filter(None, fields))
        self.patient.setText(text)
        self.patient.setToolTip(escape_tooltip(text))
        self.patient.setVisible(bool(text))
        self._update_readout(self._pixel)

    def _build_layout(self) -> None:
        title_layout = QVBoxLayout()
        title_layout.setSpacing(0)
        title_layout.addWidget(self.name)
        title_layout.addWidget(self.patient)
        header_layout = QHBoxLayout()
        header_layout.setContentsMargins(10, 6, 10, 0)
        header_layout.addStrut(34)
        header_layout.addLayout(title_layout, 1)
        header_layout.addWidget(self.tools)
        overlay_layout = QHBoxLayout()
        overlay_layout.setContentsMargins(10, 4, 10, 8)
        overlay_layout.setSpacing(6)
        overlay_layout.addWidget(self.overlays, 1)
        overlay_layout.addWidget(self.side_by_side)
        QVBoxLayout(self.canvas).addWidget(self.notice)
        legend_layout = QGridLayout(self._overlay_legend)
        legend_layout.setContentsMargins(10, 4, 10, 6)
        legend_layout.setHorizontalSpacing(20)
        legend_layout.setVerticalSpacing(2)
        legend_layout.addWidget(self.color_bar, 0, 0)
        legend_layout.addWidget(self.caption, 0, 1)
        legend_layout.addWidget(self.layer_means, 1, 0, 1, 2)
        legend_layout.setColumnStretch(1, 1)
        figure_layout = QVBoxLayout(self.figure)
        figure_layout.addWidget(self.canvas, 1)
        figure_layout.addWidget(self.tools.legend)
        figure_layout.addWidget(self.strip)
        figure_layout.addWidget(self._overlay_legend)
        display_layout = QHBoxLayout()
        display_layout.setContentsMargins(10, 6, 10, 6)
        display_layout.setSpacing(8)
        for slider in (self.opacity, self.window_width, self.level):
            display_layout.addWidget(create_label(slider.accessibleName(), "muted"))
            display_layout.addWidget(slider, 1)
            display_layout.addSpacing(8)
        display_layout.addWidget(self.reset_button)
        display_layout.addWidget(self.tools.scale_button)
        self.readout.setContentsMargins(10, 5, 10, 3)
        self.readout.setStyleSheet(f"background: {theme.CANVAS}")
        main_layout = QVBoxLayout(self)
        main_layout.addLayout(header_layout)
        main_layout.addLayout(overlay_layout)
        main_layout.addWidget(self.tools.edit_bar)
        main_layout.addWidget(self.readout)
        main_layout.addWidget(self.figure, 1)
        main_layout.addLayout(display_layout)
        for layout in (figure_layout, main_layout):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(0)

    def _apply_display_settings(self) -> None:
        self.canvas.main_pane.overlay.setOpacity(self.opacity.value() / 100)
        self.tools.layer.fill.setOpacity(self.opacity.value() / 100)
        half_width = self.window_width.value() / 2
        self.canvas.set_levels(self.level.value() - half_width, self.level.value() + half_width - 1)

    def _on_right_dragged(self, delta: QPointF) -> None:
        self.window_width.setValue(self.window_width.value() + round(delta.x()))
        self.level.setValue(self.level.value() + round(delta.y()))

    def _update_readout(self, pixel: tuple[int, int] | None) -> None:
        self._pixel = pixel
        bscan = self._scene.result.bscan if self._scene else None
        volume = self._controller.volume
        if self._scene is None or bscan is None or volume is None:
            self.readout.setText(" ")
            return
        height, width = bscan.shape
        parts = [f"{width} × {height} pixels"]
        if volume.bscan_count > 1:
            result = self._scene.result
            summary = STATUS_NAMES[result.status]
            if prediction := result.prediction:
                summary = f"{prediction.label} {format_probability(prediction.confidence)}"
            parts = [f"This B-scan: {summary}", *([] if pixel else parts)]
        if pixel is None and volume.axial_um and volume.lateral_um:
            parts[-1] += f" of {volume.lateral_um:.3g} × {volume.axial_um:.3g} µm"
        parts += self.tools.format_readout(pixel)
        if pixel and pixel[0] < width and pixel[1] < height:
            x, y = pixel
            parts += [f"x {x}, y {y}", f"value {bscan.values[y, x]:g}"]
            if overlay := self._scene.overlay:
                value = overlay.get_value((x + 0.5) / width, (y + 0.5) / height)
                value_text = "undefined" if math.isnan(value) else f"{value:.3g} ({overlay.unit})"
                parts.append(f"{overlay.title}: {value_text}")
        self.readout.setText("    ".join(parts))


def _format_layer_means(overlay: Overlay) -> str:
    means = (
        f"{format_layer_name(name)}\u00a0{mean:.2g}" for name, mean in overlay.layer_means.items()
    )
    return f"Mean by layer:  {'   '.join(means)}" if overlay.layer_means else ""


def _create_slider(name: str, minimum: int, maximum: int, value: int) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setRange(minimum, maximum)
    slider.setValue(value)
    slider.setAccessibleName(name)
    slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return slider


def _create_button(text: str) -> QPushButton:
    button = QPushButton(text)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return button
