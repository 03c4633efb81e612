"""The simulated fundus image, on which the user selects the B-scan's position."""

from collections.abc import Generator
from functools import partial

from PySide6.QtCore import QLineF
from PySide6.QtGui import QHideEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QWidget

from octviewer.core.arrays import UInt8Array
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.image_view import ImageView
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.parameter_slider import Slider
from octviewer.gui.widgets.text import create_label
from octviewer.gui.workers import DebouncedRunner
from octviewer.phantom.parameters import PhantomParameters
from octviewer.phantom.volumes import (
    assemble_fundus_image,
    get_bscan_positions_mm,
    get_fundus_parameters,
    render_fundus_rows,
)

_BSCAN_COUNT = 97
_IMAGE_SIZE = 256


class FundusPanel(QWidget):
    """The image is dimmed while it is out of date."""

    def __init__(self, editor: PhantomEditor) -> None:
        super().__init__()
        self._editor = editor
        self._rendered_parameters: PhantomParameters | None = None
        self.view = ImageView("Fundus image")
        self.view.setToolTip("Drag the line to move the B-scan")
        self.slider = Slider("B-scan position", _BSCAN_COUNT - 1)
        self.position_label = create_label("", "muted")
        self.position_label.setFixedSize(200, 16)  # so that new text triggers no layout pass
        widgets = create_label("FUNDUS", "section"), self.view, self.slider, self.position_label
        layout = create_column_layout(*widgets, None, spacing=4)
        layout.setStretchFactor(self.view, 100)
        self.setLayout(layout)
        self._runner = DebouncedRunner(self, delay_ms=350)
        self._runner.result_ready.connect(self._on_fundus_ready)
        self.view.pressed.connect(self.slider.start_gesture)
        self.view.point_picked.connect(self._on_point_picked)
        self.slider.valueChanged.connect(self._select_bscan)
        editor.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._runner.cancel()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.view.setMaximumHeight(self.width())

    def _on_point_picked(self, _: float, y_fraction: float) -> None:
        self.slider.setValue(round(y_fraction * (_BSCAN_COUNT - 1)))

    def _select_bscan(self, index: int) -> None:
        y_mm = get_bscan_positions_mm(self._editor.phantom, _BSCAN_COUNT)[index]
        self._editor.set_value("pose.slice_y_mm", round(y_mm, 4), self.slider.gesture)

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        phantom = self._editor.phantom
        y_mm = phantom.pose.slice_y_mm
        y_fraction = 0.5 + y_mm / phantom.scan.width_mm
        self.slider.set_position_silently(round(y_fraction * (_BSCAN_COUNT - 1)))
        offset = f"{abs(y_mm):.2f} mm {'inferior' if y_mm > 0 else 'superior'}"
        self.position_label.setText(f"B-scan {offset if y_mm else 'through the fovea'}")
        parameters = get_fundus_parameters(phantom)
        marker = QLineF(0, y_fraction, 1, y_fraction)
        is_stale = parameters != self._rendered_parameters
        if marker != self.view.marker or is_stale != self.view.is_dimmed:
            self.view.marker = marker
            self.view.is_dimmed = is_stale
            self.view.update()
        self._runner.cancel()
        if is_stale:
            self._runner.submit(partial(_render_fundus, parameters))

    def _on_fundus_ready(self, result: tuple[PhantomParameters, UInt8Array]) -> None:
        self._rendered_parameters, self.view.image = result
        self._refresh()


def _render_fundus(
    phantom: PhantomParameters,
) -> Generator[tuple[PhantomParameters, UInt8Array] | None]:
    rows = []
    for row in render_fundus_rows(phantom, _IMAGE_SIZE):
        rows.append(row)
        yield None
    yield phantom, assemble_fundus_image(rows)
