"""The SVG plots of the report."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trainer.evaluation.formatting import format_title, format_value
from trainer.evaluation.heatmaps import DEPTH_ZONES
from trainer.evaluation.metrics import (
    DepthMetrics,
    ModelMetrics,
    TsneEmbedding,
    UncertaintyMetrics,
)

# Paul Tol's muted palette. Markers and line styles encode the same series without color.
_COLORS = "#332288 #cc6677 #117733 #ddaa33 #55aadd #882255 #44aa99 #999933 #aa4499".split()  # noqa: SIM905
_MARKERS = "os^DvP<X>*"
_LINE_STYLES = "-", "--", "-.", ":"
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # labels are user input
    "svg.fonttype": "none",
    "svg.hashsalt": "octviewer",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8f9baa",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def render_svg[T](draw: Callable[[Figure, T], None], content: T, height_inches: float) -> bytes:
    buffer = io.BytesIO()
    # Matplotlib warns of glyphs that its font lacks, but the browser's font renders the text.
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(action="ignore"):
        figure = Figure((10.5, height_inches), layout="constrained")
        draw(figure, content)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def draw_roc(figure: Figure, model: ModelMetrics) -> None:
    full, detail = figure.subplots(1, 2)
    for index, (label, curve) in enumerate(model.roc.items()):
        legend = f"{label}, AUC {format_value(model.by_class[label].auc.value, 'auc')}"
        for axes in (full, detail):
            axes.plot(curve.false_positive, curve.true_positive, label=legend, **_get_style(index))
    full.plot([0, 1], [0, 1], color="0.8", linewidth=0.8)
    for axes, title in ((full, "One-vs-rest ROC curves"), (detail, "Detail at high specificity")):
        axes.set(title=title, xlabel="1 − specificity", ylabel="Sensitivity")
    detail.set(xlim=(-0.003, 0.2), ylim=(0.7, 1.005))
    _add_legend(detail)


def draw_calibration(figure: Figure, methods: Mapping[str, UncertaintyMetrics]) -> None:
    reliability, risk = figure.subplots(1, 2)
    for index, (key, method) in enumerate(methods.items()):
        style = _get_style(index)
        curve = method.risk_coverage
        bins = method.reliability
        risk.plot(curve.coverage, curve.risk, label=format_title(key), **style)
        if key != "max_probability":  # it has the same probabilities as `entropy`
            points = bins.confidence, bins.accuracy
            reliability.plot(*points, **style | {"linewidth": 0.7, "alpha": 0.6})
            sizes = 6 * np.sqrt(bins.scans)
            reliability.scatter(*points, sizes, style["color"], _get_marker(index), alpha=0.8)
    reliability.plot([0, 1], [0, 1], color="0.8", linewidth=0.8, zorder=0)
    reliability.set(xlabel="Confidence", ylabel="Accuracy")
    reliability.set_title("Reliability diagram (larger markers: more B-scans)")
    risk.set(title="Risk–coverage curve", xlabel="Coverage", ylabel="Error rate", xlim=(0, 1.01))
    for axis in (reliability.xaxis, reliability.yaxis, risk.xaxis, risk.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _add_legend(risk)


def draw_robustness(figure: Figure, models: Sequence[ModelMetrics]) -> None:
    results = {model.name: model.robustness for model in models if model.robustness}
    sweeps = next(iter(results.values())).corrupted
    row = figure.subplots(1, len(sweeps), sharey=True)
    for axes, (key, sweep) in zip(row, sweeps.items(), strict=True):
        ticks = ["clean", *(f"{step.strength:g}" for step in sweep.steps)]
        for index, (name, result) in enumerate(results.items()):
            estimates = [step.accuracy for step in (result.clean, *result.corrupted[key].steps)]
            value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], float).T
            style = _get_style(index)
            axes.plot(ticks, value, label=name, marker=_get_marker(index), **style)
            axes.fill_between(ticks, low, high, color=style["color"], alpha=0.1, linewidth=0)
        axes.set(title=format_title(key), xlabel=sweep.unit)
    row[0].set(ylabel="Accuracy", ylim=(np.clip(row[0].get_ylim()[0], -0.02, 0.7), 1.02))
    row[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    _add_legend(row[-1])


def draw_depth(figure: Figure, by_class: Mapping[str, DepthMetrics]) -> None:
    axes = figure.subplots()
    names = [f"{label} ({metrics.scans})" for label, metrics in by_class.items()]
    colors = matplotlib.colormaps["cividis"](np.linspace(0.95, 0.05, len(DEPTH_ZONES)))
    left = np.zeros(len(by_class))
    for index, zone in enumerate(DEPTH_ZONES):
        fractions = np.array([getattr(metrics, zone).value for metrics in by_class.values()])
        bars = axes.barh(names, fractions, left=left, color=colors[index], label=format_title(zone))
        texts = [f"{fraction:.0%}" if fraction >= 0.04 else "" for fraction in fractions]
        axes.bar_label(bars, texts, label_type="center", color="white" if index > 1 else "black")
        left += fractions
    axes.set(xlim=(0, 1), xlabel="Fraction of the heatmap’s mass")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    _add_legend(axes)


def draw_embedding(figure: Figure, embedding: TsneEmbedding) -> None:
    points = np.array([embedding.x, embedding.y])
    groupings = {"By label": embedding.label, "By scanner": embedding.scanner}
    for axes, (title, names) in zip(figure.subplots(1, 2), groupings.items(), strict=True):
        for index, name in enumerate(sorted(set(names))):
            x, y = points[:, np.array(names) == name]
            style = 14, _get_style(index)["color"], _get_marker(index)
            axes.scatter(x, y, *style, label=name or "unknown", linewidths=0, alpha=0.8)
        axes.set(title=title, xticks=[], yticks=[])
        _add_legend(axes)


def _get_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLORS[index % len(_COLORS)],
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "linewidth": 1.4,
    }


def _get_marker(index: int) -> Any:
    return _MARKERS[index % len(_MARKERS)]


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
