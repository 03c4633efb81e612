"""Panels that track the parameters: the stages of image formation, and the A-scan and speckle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from octviewer.core.arrays import UInt8Array
from octviewer.gui import theme
from octviewer.gui.phantom.charts import create_chart
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.image_view import ImageView
from octviewer.gui.widgets.buttons import create_row_layout
from octviewer.gui.widgets.text import capitalize_message, create_label
from octviewer.gui.workers import ThrottledRunner
from octviewer.phantom.optics import get_row_depths_mm
from octviewer.phantom.parameters import PhantomParameters
from octviewer.phantom.renderer import Renderer, Stage
from octviewer.phantom.speckle import compute_speckle_contrast, compute_speckle_histogram

_BIN_COUNT = 40
_ASCAN_RANGE_DB = -45, 25
_STAGE_DESCRIPTIONS = {
    Stage.REFLECTANCE: "Backscatter of each layer at its geometric depth",
    Stage.REFRACTION: "Depth converted to optical path length",
    Stage.ATTENUATION: "Beer–Lambert attenuation by the tissue above",
    Stage.PSF: "Convolved with the point spread function",
    Stage.SPECKLE: "Multiplied by speckle. Roll-off and detector noise follow",
}


class LivePanel(QWidget):
    """While visible, reruns its task on parameter changes, with `interval_ms` between runs."""

    def __init__(self, editor: PhantomEditor, interval_ms: int) -> None:
        super().__init__()
        self._editor = editor
        self._renderer = Renderer()
        self._runner = ThrottledRunner(self, interval_ms)
        self._runner.result_ready.connect(self.show_result)
        editor.changed.connect(self.refresh)

    def create_task(self) -> Callable[[], object]:
        """Return the function to run on the worker thread. Its result goes to `show_result`."""
        raise NotImplementedError

    def show_result(self, result: Any) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        if self.isVisible():
            self._runner.submit(self.create_task())

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()


class StagesPanel(LivePanel):
    def __init__(self, editor: PhantomEditor) -> None:
        super().__init__(editor, interval_ms=110)
        self.views = []
        for number, stage in enumerate(Stage, 1):
            view = ImageView(stage, f"{number}  {capitalize_message(stage)}", zoomable=True)
            view.setToolTip(_STAGE_DESCRIPTIONS[stage])
            self.views.append(view)
        self.setLayout(create_row_layout(*self.views, spacing=0))

    def create_task(self) -> Callable[[], list[UInt8Array]]:
        phantom = self._editor.phantom
        return lambda: [self._renderer.render_stage_image(phantom, stage) for stage in Stage]

    def show_result(self, result: list[UInt8Array]) -> None:
        for view, image in zip(self.views, result, strict=True):
            if image is not view.image:
                view.image = image
                view.update()


@dataclass(frozen=True, eq=False, kw_only=True)
class SignalProfile:
    phantom: PhantomParameters
    column: int
    detected_db: np.ndarray
    noise_free_db: np.ndarray
    bin_edges: np.ndarray
    bin_fractions: np.ndarray
    speckle_contrast: float


def _measure_signal(
    renderer: Renderer, phantom: PhantomParameters, x_fraction: float
) -> SignalProfile:
    column = min(int(x_fraction * phantom.scan.columns), phantom.scan.columns - 1)
    intensities = renderer.render_intensity(phantom), renderer.render_stage(phantom, Stage.PSF)
    detected_db, noise_free_db = (
        10 * np.log10(np.maximum(intensity[:, column], 1e-9)) for intensity in intensities
    )
    speckle = renderer.render_speckle(phantom)
    sd = max(compute_speckle_contrast(phantom.noise), 0.01)
    counts, bin_edges = np.histogram(speckle, _BIN_COUNT, (max(1 - 4 * sd, 0), 1 + 5 * sd))
    return SignalProfile(
        phantom=phantom,
        column=column,
        detected_db=detected_db,
        noise_free_db=noise_free_db,
        bin_edges=bin_edges,
        bin_fractions=counts / speckle.size,
        speckle_contrast=float(speckle.std() / speckle.mean()),
    )


class SignalPanel(LivePanel):
    """One A-scan, and the speckle histogram with its theoretical distribution."""

    column_marked = Signal(object)
    """With the A-scan's x as a fraction of the image width, or None when the panel is hidden."""

    def __init__(self, editor: PhantomEditor) -> None:
        super().__init__(editor, interval_ms=120)
        self._x_fraction = 0.35
        ascan_chart = create_chart("A-scan", "Depth, mm", "Intensity, dB")
        ascan_chart.setYRange(*_ASCAN_RANGE_DB, padding=0)
        self.detected_curve = ascan_chart.plot(pen=theme.MUTED, name="Detected")
        self.noise_free_curve = ascan_chart.plot(
            pen=theme.ACCENT, name="Before speckle and roll-off"
        )
        speckle_chart = create_chart("Speckle", "Normalized intensity", "Pixels, %")
        self.histogram_curve = speckle_chart.plot(
            stepMode="center", fillLevel=0, brush=theme.LINE, pen=theme.MUTED, name="Simulated"
        )
        self.theory_curve = speckle_chart.plot(pen=theme.ACCENT, name="Gamma distribution")
        self.column_label = create_label("", "muted", wrap=True)
        self.contrast_label = create_label("", "muted", wrap=True)
        grid = QGridLayout(self)
        grid.setContentsMargins(10, 6, 10, 4)
        widgets = self.column_label, self.contrast_label, ascan_chart, speckle_chart
        for index, widget in enumerate(widgets):
            grid.addWidget(widget, *divmod(index, 2))
        grid.setRowStretch(1, 1)
        grid.setColumnStretch(0, 3)
        grid.setColumnStretch(1, 2)

    def select_column(self, x_fraction: float, _: float = 0) -> None:
        self._x_fraction = x_fraction
        self.column_marked.emit(x_fraction)
        self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self.select_column(self._x_fraction)

    def hideEvent(self, event: QHideEvent) -> None:
        self.column_marked.emit(None)

    def create_task(self) -> Callable[[], SignalProfile]:
        return partial(_measure_signal, self._renderer, self._editor.phantom, self._x_fraction)

    def show_result(self, result: SignalProfile) -> None:
        noise = result.phantom.noise
        edges = result.bin_edges
        centers = (edges[1:] + edges[:-1]) / 2
        depths_mm = get_row_depths_mm(result.phantom.scan).ravel()
        self.detected_curve.setData(depths_mm, result.detected_db)
        self.noise_free_curve.setData(depths_mm, result.noise_free_db)
        self.histogram_curve.setData(edges, 100 * result.bin_fractions)
        self.theory_curve.setData(centers, 100 * compute_speckle_histogram(edges, noise))
        self.column_label.setText(f"A-scan {result.column}. Click the B-scan to select another.")
        theory = f"theoretical {compute_speckle_contrast(noise):.3f}"
        self.contrast_label.setText(f"Speckle contrast {result.speckle_contrast:.3f}; {theory}")
