"""One B-scan's class probabilities, reliability metrics and attenuation depth profile."""

import numpy as np
import pyqtgraph
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QScrollArea, QVBoxLayout, QWidget

from octviewer.gui import theme
from octviewer.gui.review.badges import get_badge
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.plots import Bar, BarChart, create_plot
from octviewer.gui.widgets.text import create_label
from octviewer.physics.intensity_model import IntensityModel
from octviewer.presentation.formatting import format_probability
from octviewer.presentation.overlays import ColorScale, get_attenuation_scale
from octviewer.presentation.scene import Scene


class DepthProfile(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._scene: Scene | None = None
        self._scale = ColorScale()
        self._intensity_model: IntensityModel | None = None
        self._pixel: tuple[int, int] | None = None
        self.title = create_label(role="section")
        self.caption = create_label(role="muted", wrap=True)
        self.plot = create_plot()
        self.plot.invertY()
        self.setMinimumHeight(190)  # the scroll area would otherwise overlap the plot and caption
        self.curve = pyqtgraph.PlotCurveItem(pen=theme.ACCENT, connect="finite", antialias=True)
        self._depth_marker = pyqtgraph.InfiniteLine(angle=0, pen=theme.MUTED)
        self.plot.addItem(self.curve)
        self.plot.addItem(self._depth_marker)
        self.setLayout(create_column_layout(self.title, self.plot, self.caption, stretch=self.plot))

    def show_scene(self, scene: Scene) -> None:
        self._scene = scene
        if scene.attenuation is None:
            return
        if scene.intensity_model != self._intensity_model:
            self._label_axes(scene.intensity_model)
        scale = self._scale
        rows = np.flatnonzero((scene.attenuation[:, ::8] > 10 * scale.low).mean(axis=1) > 0.05)
        top, bottom = rows[[0, -1]] + [-15, 15] if len(rows) else (0, len(scene.attenuation))
        self.plot.setRange(
            xRange=np.log10([scale.low, scale.high]),
            yRange=(max(top, 0) * self._get_row_depth(scene), bottom * self._get_row_depth(scene)),
        )
        self.set_cursor_pixel(self._pixel)
        self.plot.scene().prepareForPaint()  # avoids a second repaint for the new range

    def set_cursor_pixel(self, pixel: tuple[int, int] | None) -> None:
        """Plot the A-scan at `pixel`, or the central A-scan if it is None."""
        self._pixel = pixel
        scene = self._scene
        if scene is None or scene.attenuation is None or scene.crop is None:
            return
        crop = scene.crop
        x, y = pixel or (crop.left + crop.width // 2, 0)
        x = min(x, scene.attenuation.shape[1] - 1)
        mu = np.clip(scene.attenuation[:, x], self._scale.low, self._scale.high)
        self.curve.setData(np.log10(mu), (np.arange(len(mu)) + 0.5) * self._get_row_depth(scene))
        self._depth_marker.setValue((y + 0.5) * self._get_row_depth(scene))
        self._depth_marker.setVisible(pixel is not None)
        self.title.setText(f"DEPTH PROFILE AT X = {x}")

    def _label_axes(self, intensity_model: IntensityModel) -> None:
        self._intensity_model = intensity_model
        self.caption.setText(f"{intensity_model.format_description()}.")
        self.plot.setLabel("bottom", f"Apparent attenuation ({intensity_model.attenuation_unit})")
        self.plot.setLabel("left", "Depth (mm)" if intensity_model.axial_um else "Depth (pixels)")
        self._scale = scale = get_attenuation_scale(intensity_model)
        decades = 10.0 ** np.arange(-4, 4)
        ticks = [
            (np.log10(mu), f"{mu:g}") for mu in decades if 0.99 * scale.low <= mu <= scale.high
        ]
        self.plot.getAxis("bottom").setTicks([ticks])

    @staticmethod
    def _get_row_depth(scene: Scene) -> float:
        axial_um = scene.intensity_model.axial_um
        return axial_um / 1000 if axial_um else 1


class BScanDetails(QScrollArea):
    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.probabilities = BarChart()
        self.reliability = BarChart()
        self.profile = DepthProfile()
        self.probabilities.setToolTip("Click a label for its heatmap")
        self.probabilities.setCursor(Qt.CursorShape.PointingHandCursor)
        self.reliability.setToolTip(
            "Normalized entropy: 0 for a certain prediction, 1 for uniform probabilities.\n"
            "Quality: the network’s estimate of signal and sharpness. 0.8 is typical."
        )
        self._body = QWidget()
        self.setWidget(self._body)
        layout = QVBoxLayout(self._body)
        layout.setContentsMargins(0, 6, 0, 0)
        layout.setSpacing(3)
        for title, bars in (
            ("PROBABILITIES", self.probabilities),
            ("RELIABILITY", self.reliability),
        ):
            layout.addWidget(create_label(title, "section"))
            layout.addWidget(bars)
            layout.addSpacing(2)
        layout.addWidget(self.profile, 1)

    def show_scene(self, scene: Scene | None) -> None:
        result = scene.result if scene else None
        self._body.setVisible(bool(result and result.prediction))
        if not (scene and result and result.bundle and (prediction := result.prediction)):
            return
        labels = result.bundle.card.labels
        color = get_badge(result.status, prediction.label, labels).color
        self.probabilities.set_bars(
            [
                Bar(
                    name,
                    probability,
                    format_probability(probability),
                    color if name == prediction.label else theme.MUTED,
                )
                for name, probability in zip(labels.names, prediction.probabilities, strict=True)
            ]
        )
        metrics = {"Entropy": prediction.entropy, "Quality": result.quality}
        self.reliability.set_bars(
            [
                Bar(name, value, f"{value:.2f}")
                for name, value in metrics.items()
                if value is not None
            ]
        )
        self.profile.show_scene(scene)
