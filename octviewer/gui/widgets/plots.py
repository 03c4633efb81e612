"""Themed plots and a horizontal bar chart."""

from typing import NamedTuple

import pyqtgraph
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from octviewer.gui import theme


def create_plot() -> pyqtgraph.PlotWidget:
    """Return a non-interactive plot with sparse ticks, sized by its layout."""
    plot = pyqtgraph.PlotWidget(enableMenu=False)
    plot.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    plot.setMinimumHeight(110)
    plot.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    for side in ("left", "bottom"):
        axis = plot.getAxis(side)
        axis.enableAutoSIPrefix(False)
        axis.setPen(theme.LINE)
        axis.setTextPen(theme.MUTED)
        axis.setTickDensity(0.7)
        axis.setStyle(maxTextLevel=0, maxTickLevel=0, tickLength=3)
    return plot


BAR_ROW_HEIGHT = 19
_NAME_WIDTH = 74
_VALUE_WIDTH = 48


class Bar(NamedTuple):
    name: str
    fraction: float
    value_text: str
    color: str = theme.MUTED


class BarChart(QWidget):
    clicked = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.bars: list[Bar] = []

    def set_bars(self, bars: list[Bar]) -> None:
        self.bars = bars
        self.setFixedHeight(BAR_ROW_HEIGHT * len(bars))
        self.setAccessibleDescription(", ".join(f"{bar.name} {bar.value_text}" for bar in bars))
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        row = int(event.position().y() // BAR_ROW_HEIGHT)
        if 0 <= row < len(self.bars):
            self.clicked.emit(self.bars[row].name)

    def paintEvent(self, _: QPaintEvent) -> None:
        centered = Qt.AlignmentFlag.AlignVCenter
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for row, bar in enumerate(self.bars):
                row_rect = QRectF(0, row * BAR_ROW_HEIGHT, self.width(), BAR_ROW_HEIGHT)
                painter.setPen(QColor(theme.MUTED if bar.fraction < 0.005 else theme.TEXT))
                name = self.fontMetrics().elidedText(
                    bar.name, Qt.TextElideMode.ElideRight, _NAME_WIDTH
                )
                painter.drawText(row_rect, centered, name)
                painter.drawText(row_rect, centered | Qt.AlignmentFlag.AlignRight, bar.value_text)
                painter.setPen(Qt.PenStyle.NoPen)
                track = row_rect.adjusted(_NAME_WIDTH, 7, -_VALUE_WIDTH, -7)
                for fraction, color in ((1, theme.RAISED), (bar.fraction, bar.color)):
                    painter.setBrush(QColor(color))
                    painter.drawRoundedRect(
                        track.adjusted(0, 0, (fraction - 1) * track.width(), 0), 2, 2
                    )
