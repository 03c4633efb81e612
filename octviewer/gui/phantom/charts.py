"""The workspace's charts, and the titles of the statistics that they plot."""

from collections import defaultdict
from itertools import cycle

import pyqtgraph
from PySide6.QtWidgets import QWidget

from octviewer.core.parameters import Parameter
from octviewer.gui import theme
from octviewer.gui.phantom.parameter_text import format_display_value, format_full_title
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.plots import create_plot
from octviewer.phantom.parameters import PARAMETERS, ParameterValue

STATISTIC_TITLES = {
    "mean": "Mean",
    "deviation": "Standard deviation",
    "speckle_contrast": "Contrast (SD/mean)",
    "entropy_bits": "Entropy, bits",
    "gradient_energy": "Mean gradient",
    "depth_slope": "Log slope per row",
    "lag_one_correlation": "Lag-1 correlation",
}
DISTANCE_TITLES = {
    "ks": "Kolmogorov–Smirnov",
    "wasserstein": "Wasserstein",
    "jensen_shannon_bits": "Jensen–Shannon, bits",
}
_LINE_COLORS = (theme.ACCENT, theme.WARNING, theme.HEALTHY, theme.URGENT, theme.TEXT)
_SYMBOL_GLYPHS = {"o": "●", "s": "■", "t1": "▲", "d": "◆", "+": "+", "x": "×"}


def create_chart(name: str, x_label: str, y_label: str = "") -> pyqtgraph.PlotWidget:
    plot = create_plot()
    plot.setAccessibleName(name)
    plot.setMinimumHeight(100)
    plot.setLabel("bottom", x_label)
    plot.setLabel("left", y_label or None)
    plot.getPlotItem().setContentsMargins(0, 6, 6, 0)  # for the outermost tick labels
    plot.addLegend(offset=(-4, 1), labelTextColor=theme.MUTED, verticalSpacing=-6)
    return plot


class SweepPlot(QWidget):
    """One metric against a sweep's first parameter, with a series per value of the second."""

    def __init__(self, initial_metric: str) -> None:
        super().__init__()
        self._rows: list[dict[str, ParameterValue]] = []
        self.metric_box = ValueComboBox("Metric", STATISTIC_TITLES)
        self.metric_box.set_value(initial_metric)
        self.metric_box.currentIndexChanged.connect(self._plot_series)
        self.plot = create_chart("Sweep", "")
        self.legend_html = ""
        """For the owner to show: a legend inside this small plot would cover the series."""
        self.setLayout(create_column_layout(self.metric_box, self.plot, stretch=self.plot))

    def show_rows(self, rows: list[dict[str, ParameterValue]]) -> None:
        """`rows` are results of `SweepPoint.to_csv_row`."""
        self._rows = rows
        if rows:
            titles = STATISTIC_TITLES | DISTANCE_TITLES
            self.metric_box.set_choices({key: titles[key] for key in titles if key in rows[0]})
        self._plot_series()

    def _plot_series(self) -> None:
        self.plot.clear()
        self.legend_html = ""
        if not self._rows:
            return
        x_axis, *others = (PARAMETERS[key] for key in self._rows[0] if key in PARAMETERS)
        choices = list(x_axis.choices)
        series = defaultdict(list)
        for row in self._rows:
            name = ", ".join(_format_series_name(other, row[other.key]) for other in others)
            position = choices.index(str(row[x_axis.key])) if choices else row[x_axis.key]
            series[name].append((position, row[self.metric_box.value]))
        x_label = f"{format_full_title(x_axis)}, {x_axis.unit}".removesuffix(", ")
        self.plot.setLabel("bottom", x_label)
        self.plot.getAxis("bottom").setTicks([list(enumerate(choices))] if choices else None)
        for name, color, symbol in zip(series, cycle(_LINE_COLORS), cycle(_SYMBOL_GLYPHS)):
            x, y = zip(*sorted(series[name]), strict=True)
            style = {"symbol": symbol, "symbolSize": 7, "symbolBrush": color, "symbolPen": None}
            self.plot.plot(x, y, pen=color, antialias=True, **style)
            if name:
                text = f"{_SYMBOL_GLYPHS[symbol]} {name} ".replace(" ", "&nbsp;")
                self.legend_html += f"<span style='color: {color}'>{text}</span> "


def _format_series_name(parameter: Parameter, value: ParameterValue) -> str:
    text = format_display_value(parameter.key, value)
    return f"{parameter.title} {text} {parameter.unit}".strip()
