"""Lesion outlines, layer boundaries and unsegmented A-scans over the B-scan, and their legend."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QGraphicsPathItem, QWidget

from octviewer.core.arrays import find_runs
from octviewer.gui import theme
from octviewer.gui.review.canvas import ImagePane
from octviewer.gui.widgets.text import set_font_size
from octviewer.presentation.outlines import (
    BOUNDARY_STYLES,
    LESION_DESCRIPTIONS,
    LESION_STYLES,
    STYLES,
    LineStyle,
    find_unsegmented_columns,
    trace_outlines,
)
from octviewer.presentation.scene import Scene
from octviewer.segmentation.classes import LESIONS
from octviewer.segmentation.result import BScanSegmentation

_FILL_ALPHA = 50
_EMPHASIZED_FILL_ALPHA = 140
_LEGEND_ROW_HEIGHT = 18


def create_line_pen(style: LineStyle, width: float = 1.5) -> QPen:
    pen = QPen(QColor(*style.color), width, c=Qt.PenCapStyle.FlatCap)
    pen.setCosmetic(True)
    if style.dashes:
        pen.setDashPattern(style.dashes)
    return pen


def create_hatch_brush(alpha: int = 255) -> QBrush:
    """The pattern of whatever was not segmented."""
    return QBrush(QColor(200, 205, 215, alpha), Qt.BrushStyle.BDiagPattern)


class SegmentationLayer:
    def __init__(self, pane: ImagePane) -> None:
        self.fill = pyqtgraph.ImageItem()
        self.unsegmented = QGraphicsPathItem()
        self.unsegmented.setPen(pyqtgraph.mkPen(200, 205, 215, 90))
        self.unsegmented.setBrush(create_hatch_brush(70))
        self.curves = {
            name: pyqtgraph.PlotCurveItem(connect="finite", antialias=True) for name in STYLES
        }
        for name in LESION_STYLES:  # a dark edge keeps an outline visible on bright tissue
            self.curves[name].setShadowPen(pyqtgraph.mkPen(0, 0, 0, 130, width=3))
        self._inputs: object = None
        for item in (self.fill, self.unsegmented, *self.curves.values()):
            pane.addItem(item, ignoreBounds=True)

    def show_segmentation(
        self,
        scene: Scene | None,
        segmentation: BScanSegmentation | None,
        names: Sequence[str],
        emphasized_name: str | None,
    ) -> None:
        """`names` are the lesion classes and boundaries to draw."""
        inputs = scene, segmentation, names, emphasized_name
        if inputs == self._inputs:
            return
        self._inputs = inputs
        outlines = {}
        path = QPainterPath()
        self.fill.clear()
        if scene and segmentation and names:
            outlines = trace_outlines(segmentation, names, scene.visible_pixels)
            self._show_fill(scene, segmentation, names, emphasized_name)
            if scene.result.prediction and (crop := scene.crop):
                for run in find_runs(find_unsegmented_columns(segmentation)[crop.slices[1]]):
                    path.addRect(crop.left + run.start, crop.top, run.stop - run.start, crop.height)
        self.unsegmented.setPath(path)
        for name, curve in self.curves.items():
            width = 1.5 if name in LESION_STYLES or name == emphasized_name else 1
            x, y = outlines.get(name, np.empty((0, 2))).T
            curve.setData(x, y, pen=create_line_pen(STYLES[name], width))
            curve.setZValue(2 if name == emphasized_name else 1)

    def _show_fill(
        self,
        scene: Scene,
        segmentation: BScanSegmentation,
        names: Sequence[str],
        emphasized_name: str | None,
    ) -> None:
        lut = np.zeros((256, 4), np.uint8)
        for lesion in LESIONS:
            if lesion.name in names:
                alpha = _EMPHASIZED_FILL_ALPHA if lesion.name == emphasized_name else _FILL_ALPHA
                lut[lesion] = *LESION_STYLES[lesion.name].color, alpha
        lesions = segmentation.lesions
        if scene.visible_pixels is not None:
            lesions = np.where(scene.visible_pixels, lesions, np.uint8(0))
        if lut.any() and lesions.any():
            self.fill.setImage(lesions, autoLevels=False, lut=lut)


class SegmentationLegend(QWidget):
    """A row of lesion classes, and a row of boundaries in depth order."""

    def __init__(self) -> None:
        super().__init__()
        self.names: Sequence[str] = ()
        self.status = ""
        self._has_unsegmented = False
        self.setAccessibleName("Segmentation legend")
        self.setToolTip("\n".join(f"{name}: {text}" for name, text in LESION_DESCRIPTIONS.items()))

    def set_entries(self, names: Sequence[str], status: str, *, has_unsegmented: bool) -> None:
        self.names = names
        self.status = status
        self._has_unsegmented = has_unsegmented
        row_count = 2 if BOUNDARY_STYLES.keys() & names else 1
        self.setFixedHeight(row_count * _LEGEND_ROW_HEIGHT + 4)
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.CANVAS))
            set_font_size(painter, 11)
            self._paint_row(painter, BOUNDARY_STYLES, 1, swatch_width=10)
            x = self._paint_row(painter, LESION_STYLES, 0, swatch_width=26)
            row = QRectF(x, 2, self.width() - x - 10, _LEGEND_ROW_HEIGHT)
            painter.setPen(QColor(theme.TEXT))
            flags = Qt.AlignmentFlag
            if self._has_unsegmented:
                painter.fillRect(QRectF(x, 5, 22, 12), create_hatch_brush())
                painter.drawText(row.adjusted(27, 0, 0, 0), flags.AlignVCenter, "Not segmented")
            painter.setPen(QColor(theme.WARNING))
            painter.drawText(row, flags.AlignVCenter | flags.AlignRight, self.status)

    def _paint_row(
        self, painter: QPainter, styles: dict[str, LineStyle], row_index: int, swatch_width: int
    ) -> float:
        """Return the x position after the last entry."""
        x = 10.0
        y = 2 + (row_index + 0.5) * _LEGEND_ROW_HEIGHT
        for style in (style for name, style in styles.items() if name in self.names):
            painter.setPen(create_line_pen(style, 2))
            painter.drawLine(QPointF(x, y), QPointF(x + swatch_width, y))
            painter.setPen(QColor(theme.TEXT))
            painter.drawText(QPointF(x + swatch_width + 4, y + 4), style.label)
            x += swatch_width + painter.fontMetrics().horizontalAdvance(style.label) + 15
        return x
