"""Array-to-QImage conversion, the scale bar and the color bar."""

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRect, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from octviewer.core.arrays import UInt8Array
from octviewer.gui import theme
from octviewer.gui.widgets.text import set_font_size
from octviewer.presentation.overlays import ColorScale
from octviewer.presentation.scale_bar import layout_scale_bar


def array_to_qimage(pixels: UInt8Array) -> QImage:
    """Copy grayscale or RGBA `pixels` into the format that Qt scales fastest."""
    height, width = pixels.shape[:2]
    formats = QImage.Format
    if pixels.ndim == 2:
        source_format, target_format = formats.Format_Grayscale8, formats.Format_RGB32
    else:
        source_format, target_format = formats.Format_RGBA8888, formats.Format_ARGB32_Premultiplied
    buffer = np.ascontiguousarray(pixels)
    view = QImage(buffer.data, width, height, buffer.strides[0], source_format)
    return view.convertToFormat(target_format)


def paint_scale_bar(
    painter: QPainter, bottom_left: QPointF, x_px_per_um: float, y_px_per_um: float
) -> None:
    """Draw an L-shaped scale bar. A factor of 0 means an unknown spacing, and omits that arm."""
    if scale_bar := layout_scale_bar(x_px_per_um, y_px_per_um):
        painter.setPen(QPen(QColor(theme.TEXT), 2))
        painter.drawPolyline([bottom_left + QPointF(x, y) for x, y in scale_bar.points])
        painter.drawText(bottom_left + QPointF(6, -6), scale_bar.label)


class Legend(NamedTuple):
    title: str
    scale: ColorScale
    lookup_table: UInt8Array


class ColorBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.legend: Legend | None = None
        self.setFixedSize(250, 46)

    def set_legend(self, legend: Legend | None) -> None:
        self.legend = legend
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        if self.legend is None:
            return
        title, scale, lookup_table = self.legend
        flags = Qt.AlignmentFlag
        with QPainter(self) as painter:
            set_font_size(painter, 12)
            painter.setPen(QColor(theme.TEXT))
            painter.drawText(self.rect(), flags.AlignTop, title)
            gradient = lookup_table[np.newaxis, 1:].copy()  # index 0 stands for NaN
            gradient[..., 3] = 255
            painter.drawImage(QRect(0, 19, self.width(), 9), array_to_qimage(gradient))
            painter.setPen(QColor(theme.MUTED))
            for value, alignment in (
                (scale.low, flags.AlignLeft),
                (scale.midpoint, flags.AlignHCenter),
                (scale.high, flags.AlignRight),
            ):
                rounded = float(f"{value:.2g}")
                painter.drawText(self.rect(), alignment | flags.AlignBottom, f"{rounded:g}")
