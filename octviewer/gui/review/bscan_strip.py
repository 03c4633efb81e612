"""A column for each B-scan of a volume: its fluid, its prediction and whether it was edited."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult
from octviewer.core.arrays import Float32Array
from octviewer.gui import theme
from octviewer.gui.review.badges import get_badge
from octviewer.gui.review.canvas import WheelAccumulator
from octviewer.gui.review.segmentation_layer import create_hatch_brush
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.text import set_font_size
from octviewer.presentation.outlines import LESION_STYLES

_BARS_LEFT = 162
_MARGIN = 10
_FLUID_TOP = 9
_FLUID_HEIGHT = 18
_BASELINE = _FLUID_TOP + _FLUID_HEIGHT
_PREDICTION_HEIGHT = 12
_MIN_FULL_SCALE = 0.005
"""Of the image's area, so that a trace of fluid does not fill the strip."""
_FLUID_DIRECTIONS = {"IRF": -1, "SRF": 1}
"""IRF is drawn above the baseline and SRF below it, as in the retina."""


class BScanStrip(QWidget):
    bscan_selected = Signal(int)

    def __init__(self, controller: VolumeController) -> None:
        super().__init__()
        self.results: list[BScanResult] = []
        self.bscan_index = 0
        self._controller = self._linked_controller = controller
        self._labels = Labels()
        self._wheel = WheelAccumulator()
        self.setFixedHeight(_BASELINE + _FLUID_HEIGHT + _PREDICTION_HEIGHT + 6)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAccessibleName("B-scans")
        self.setToolTip(
            "Click to select a B-scan.\n"
            "IRF and SRF: the area in each B-scan, relative to the largest.\n"
            "Model: the probability of an abnormality.\n"
            "● edited    ○ interpolated    hatched: not segmented"
        )
        controller.changed.connect(self.update)

    def set_results(self, results: list[BScanResult], bscan_index: int, labels: Labels) -> None:
        self.results = results
        self.bscan_index = bscan_index
        self._labels = labels
        self.setVisible(len(results) > 1)
        self.update()

    def link_scale(self, controller: VolumeController) -> None:
        """Share the fluid scale with another volume, so that bar heights can be compared."""
        self._linked_controller = controller
        controller.changed.connect(self.update)

    def compute_fluid_fractions(self) -> dict[str, Sequence[float]]:
        """Return each B-scan's bar height from 0 to 1, or NaN if it was not segmented."""
        areas = _compute_relative_areas(self._controller)
        linked_areas = _compute_relative_areas(self._linked_controller)
        all_areas = np.concatenate([[_MIN_FULL_SCALE], *areas.values(), *linked_areas.values()])
        return {name: (values / np.nanmax(all_areas)).tolist() for name, values in areas.items()}

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.bscan_selected.emit(int((event.position().x() - _BARS_LEFT) // self._get_bar_pitch()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.bscan_selected.emit(self.bscan_index + self._wheel.add(event.angleDelta().y()))

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.CANVAS))
            marker = self._get_bar_rect(self.bscan_index, 1, self.height() - 2).adjusted(
                -1, 0, 0, 0
            )
            painter.fillRect(marker, QColor(theme.SELECTED))
            self._paint_fluid(painter)
            self._paint_predictions(painter)
            painter.setPen(QColor(theme.TEXT))
            painter.drawRect(marker)
            self._paint_edit_markers(painter)
            self._paint_titles(painter)

    def _paint_titles(self, painter: QPainter) -> None:
        flags = Qt.AlignmentFlag
        text = f"B-scan {self.bscan_index + 1} of {len(self.results)}"
        painter.drawText(self.rect().adjusted(_MARGIN, 0, 0, 0), flags.AlignVCenter, text)
        set_font_size(painter, 10)
        painter.setPen(QColor(theme.MUTED))
        for index, title in enumerate((*_FLUID_DIRECTIONS, "Model")):
            row = QRectF(0, _FLUID_TOP + index * _FLUID_HEIGHT, _BARS_LEFT - 6, _FLUID_HEIGHT)
            painter.drawText(row, flags.AlignVCenter | flags.AlignRight, title)

    def _paint_fluid(self, painter: QPainter) -> None:
        baseline = QRectF(_BARS_LEFT, _BASELINE, self.width() - _BARS_LEFT - _MARGIN, 1)
        painter.fillRect(baseline, QColor(theme.LINE))
        for name, fractions in self.compute_fluid_fractions().items():
            for index, fraction in enumerate(fractions):
                height = max(_FLUID_HEIGHT * (1 if np.isnan(fraction) else fraction), 1)
                top = _BASELINE - height if _FLUID_DIRECTIONS[name] < 0 else _BASELINE + 1
                bar = self._get_bar_rect(index, top, height)
                if np.isnan(fraction):
                    painter.fillRect(bar, create_hatch_brush(140))
                elif fraction:
                    painter.fillRect(bar, QColor(*LESION_STYLES[name].color))

    def _paint_predictions(self, painter: QPainter) -> None:
        for index, result in enumerate(self.results):
            height = 2 + (_PREDICTION_HEIGHT - 2) * self._get_abnormal_probability(result)
            label = result.prediction.label if result.prediction else None
            color = QColor(
                get_badge(result.status, label, self._labels).color if label else theme.LINE
            )
            color.setAlpha(150)
            painter.fillRect(self._get_bar_rect(index, self.height() - 2 - height, height), color)

    def _paint_edit_markers(self, painter: QPainter) -> None:
        edits = self._controller.annotations.get_edits()
        manual_indices = {edit.bscan_index for edit in edits if not edit.is_interpolated}
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for index in {edit.bscan_index for edit in edits}:
            painter.setBrush(QColor(theme.TEXT if index in manual_indices else theme.CANVAS))
            painter.drawEllipse(QPointF(self._get_bar_rect(index, 0, 10).center()), 2.5, 2.5)

    def _get_bar_rect(self, bscan_index: int, top: float, height: float) -> QRectF:
        pitch = self._get_bar_pitch()
        width = pitch - 1 if pitch > 3 else max(pitch, 1)
        return QRectF(_BARS_LEFT + bscan_index * pitch, top, width, height)

    def _get_bar_pitch(self) -> float:
        return (self.width() - _BARS_LEFT - _MARGIN) / max(len(self.results), 1)

    def _get_abnormal_probability(self, result: BScanResult) -> float:
        if result.prediction is None:
            return 0
        probabilities = dict(zip(self._labels.names, result.prediction.probabilities, strict=False))
        return 1 - probabilities.get(self._labels.healthy or "", 1 - result.prediction.confidence)


def _compute_relative_areas(controller: VolumeController) -> dict[str, Float32Array]:
    """Return each B-scan's fluid areas as fractions of the image's area."""
    if not (controller.state and (lesions := controller.state.measurements.lesions)):
        return {}
    volume = controller.state.measurements.volume
    pixel_count = volume.width * volume.height
    return {name: lesions.get_areas_px(name) / pixel_count for name in _FLUID_DIRECTIONS}
