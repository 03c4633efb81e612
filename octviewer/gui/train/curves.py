"""Learning curves: loss, and accuracy or Dice, by epoch."""

import math

import pyqtgraph
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QWidget

from octviewer.gui import theme
from octviewer.gui.widgets.plots import create_plot
from octviewer.gui.widgets.text import create_label, set_text_color
from trainer.progress import Progress

_LOSS_PLOT = {"LOSS": {"train_loss": "Training", "validation_loss": "Validation"}}
CLASSIFICATION_PLOTS = _LOSS_PLOT | {
    "ACCURACY, %": {"train_accuracy": "Training", "balanced_accuracy": "Validation, balanced"}
}
SEGMENTATION_PLOTS = _LOSS_PLOT | {
    "LESION DICE, %": {"simulated_dice": "Simulated", "validation_dice": "Validation"}
}
_SERIES_STYLES = (
    (theme.MUTED, Qt.PenStyle.DashLine, "t", "▾"),
    (theme.ACCENT, Qt.PenStyle.SolidLine, "o", "●"),
)
"""Color, pen style, symbol and legend glyph, for training and then for validation."""
_MAX_TICK_COUNT = 12


class LearningCurves(QWidget):
    def __init__(self, plots: dict[str, dict[str, str]]) -> None:
        """`plots` has the legend of each history key, by plot title."""
        super().__init__()
        self.series: dict[str, pyqtgraph.PlotDataItem] = {}
        self._plots = self._loss_plot, self._accuracy_plot = create_plot(), create_plot()
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setHorizontalSpacing(24)
        for column, (title, names) in enumerate(plots.items()):
            plot = self._plots[column]
            plot.setLabel("bottom", "Epoch")
            plot.getAxis("left").setTickDensity(1.5)
            plot.showGrid(y=True, alpha=0.5)
            heading = QHBoxLayout()
            heading.setSpacing(14)
            heading.addWidget(create_label(title, "section"), 1)
            for key, (color, pen_style, symbol, glyph) in zip(names, _SERIES_STYLES, strict=True):
                legend = create_label(f"{glyph} {names[key]}")
                set_text_color(legend, color)
                heading.addWidget(legend)
                self.series[key] = plot.plot(
                    pen=pyqtgraph.mkPen(color, width=1.5, style=pen_style),
                    symbol=symbol,
                    symbolSize=6,
                    symbolPen=None,
                    symbolBrush=color,
                    antialias=True,
                )
            layout.addLayout(heading, 0, column)
            layout.addWidget(plot, 1, column)
        self._batch_loss = self._loss_plot.plot(pen=theme.MUTED, antialias=True)
        layout.setRowStretch(1, 1)

    def show_progress(self, progress: Progress) -> None:
        for key, series in self.series.items():
            rows = [row for row in progress.history if key in row]
            scale = 1 if key.endswith("loss") else 100
            series.setData([row["epoch"] for row in rows], [scale * row[key] for row in rows])
        self._batch_loss.setData([x for x, _ in progress.batches], [y for _, y in progress.batches])
        if progress.history:
            self._accuracy_plot.enableAutoRange(axis="y")
        else:
            self._accuracy_plot.setYRange(0, 100)
        epoch_count = max(progress.epochs, 1)
        ticks = range(0, epoch_count + 1, math.ceil(epoch_count / _MAX_TICK_COUNT))
        for plot in self._plots:
            plot.setXRange(0, epoch_count)
            plot.getAxis("bottom").setTicks([[(epoch, str(epoch)) for epoch in ticks]])
