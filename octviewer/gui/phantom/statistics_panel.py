"""Image statistics and histogram distances between simulated and real B-scans."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QHeaderView

from octviewer.gui import theme
from octviewer.gui.phantom.charts import DISTANCE_TITLES, STATISTIC_TITLES, create_chart
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.live_panels import LivePanel
from octviewer.gui.phantom.reference_scans import ReferenceScans
from octviewer.gui.phantom.state import PhantomState
from octviewer.gui.widgets.buttons import create_column_layout, create_row_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import create_label
from octviewer.gui.workers import DebouncedRunner
from octviewer.phantom.image_statistics import (
    StatisticsSummary,
    compute_distances,
    pool_summaries,
    summarize_image,
    to_unit_range,
)
from octviewer.phantom.renderer import Renderer

_LEVELS_PER_BIN = 4
_SINGLE_SCOPE = {False: "The displayed B-scans"}
_NO_REFERENCE_NOTE = "To compare, choose Real scan above, or drop a file or directory here."
_DISTANCE_NOTE = "0 means identical histograms. These distances ignore spatial structure."


class StatisticsPanel(LivePanel):
    def __init__(self, editor: PhantomEditor, reference: ReferenceScans) -> None:
        super().__init__(editor, interval_ms=150)
        self._reference = reference
        self.is_cohort = ValueComboBox("Comparison scope", _SINGLE_SCOPE)
        self.statistics_table = TextTable("Statistics", ["Statistic", "Simulated", "Real"])
        self.distance_table = TextTable("Distances", ["Histogram distance", ""])
        for table, title_width, width in (
            (self.statistics_table, 140, 290),
            (self.distance_table, 160, 240),
        ):
            table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Fixed)
            table.setColumnWidth(0, title_width)
            table.setFixedWidth(width)
        self.note = create_label("", "muted", wrap=True)
        plot = create_chart("Histogram", "Gray level", "Pixels, %")
        self._curves = [
            plot.plot(pen=theme.ACCENT, name="Simulated"),
            plot.plot(pen=theme.MUTED, fillLevel=0, brush=theme.LINE, name="Real"),
        ]
        self._curves[1].setZValue(-1)
        statistics = create_column_layout(self.statistics_table, None)
        distances = create_column_layout(self.distance_table, self.is_cohort, self.note, None)
        columns = statistics, distances, plot
        self.setLayout(
            create_row_layout(*columns, stretch=plot, spacing=16, margins=(10, 6, 10, 4))
        )
        self._cohort_runner = DebouncedRunner(self, delay_ms=250)
        self._cohort_runner.result_ready.connect(self._show_statistics)
        self.is_cohort.currentIndexChanged.connect(self.refresh)
        reference.changed.connect(self._on_reference_changed)
        self._on_reference_changed()

    def create_task(self) -> Callable[[], StatisticsSummary]:
        phantom = self._editor.phantom
        return lambda: summarize_image(to_unit_range(self._renderer.render_image(phantom)))

    def show_result(self, result: StatisticsSummary) -> None:
        if not self.is_cohort.value:
            self._show_statistics(result)

    def refresh(self) -> None:
        self._cohort_runner.cancel()
        if not self.is_cohort.value:
            super().refresh()
        elif self.isVisible():
            if self._has_statistics:
                self._show_statistics(None)
            count = self._reference.bscan_count
            self._cohort_runner.submit(partial(_summarize_random_eyes, self._editor.state, count))

    def hideEvent(self, event: QHideEvent) -> None:
        self._cohort_runner.cancel()
        self._show_statistics(None)  # or stale values would reappear with the panel

    def _on_reference_changed(self) -> None:
        count = self._reference.bscan_count
        cohort_scope = {True: f"{count} random eyes, {count} real B-scans"} if count > 1 else {}
        self.is_cohort.set_choices(_SINGLE_SCOPE | cohort_scope)
        self.is_cohort.setVisible(count > 1)
        self._show_statistics(None)
        self.refresh()

    def _show_statistics(self, simulated: StatisticsSummary | None) -> None:
        self._has_statistics = simulated is not None
        real = None
        if (sample := self._reference.sample) and (bscan := self._reference.current):
            real = sample.pooled_summary if self.is_cohort.value else bscan.summary
        summaries = simulated, real
        rows = [
            [title, *(_format_metric(summary and summary.mean, name) for summary in summaries)]
            for name, title in STATISTIC_TITLES.items()
        ]
        self.statistics_table.set_rows(rows, len(rows))
        distances = simulated and real and compute_distances(simulated.histogram, real.histogram)
        rows = [[title, _format_metric(distances, name)] for name, title in DISTANCE_TITLES.items()]
        self.distance_table.set_rows(rows, len(rows))
        note = _DISTANCE_NOTE if simulated else "Simulating…"
        self.note.setText(note if real else _NO_REFERENCE_NOTE)
        for curve, summary in zip(self._curves, summaries, strict=True):
            histogram = summary.histogram if summary else np.empty(0)
            fractions = histogram.reshape(-1, _LEVELS_PER_BIN).sum(axis=1)
            curve.setData(np.linspace(0, 1, len(fractions)), 100 * fractions)


def _format_metric(metrics: object, name: str) -> str:
    return "–" if metrics is None else f"{getattr(metrics, name):.4f}"


def _summarize_random_eyes(state: PhantomState, count: int) -> Generator[StatisticsSummary | None]:
    renderer = Renderer()
    summaries = []
    for eye in state.sample_eyes(count, state.preset.seed):
        summaries.append(summarize_image(to_unit_range(renderer.render_image(eye))))
        yield None
    yield pool_summaries(summaries)
