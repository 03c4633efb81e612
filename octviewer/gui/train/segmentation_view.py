"""A finished segmentation evaluation: the tables of one model on one data set."""

from pathlib import Path

import msgspec
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QScrollArea, QVBoxLayout, QWidget

from octviewer.gui.train.form_widgets import FilteredLabel, format_task_error
from octviewer.gui.widgets.buttons import create_column_layout, create_row_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import TextFilter
from octviewer.gui.workers import LatestTaskRunner
from trainer.evaluation.outputs import METRICS_FILENAME
from trainer.evaluation.plan import EvaluationPlan, read_plan
from trainer.segmentation import formatting
from trainer.segmentation.metrics import ModelMetrics, SegmentationMetrics


class SegmentationEvaluationView(QWidget):
    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.tables: list[TextTable] = []
        self._models: list[ModelMetrics] = []
        self._bundles: tuple[str, ...] = ()
        self._text_filter = text_filter
        self._runner = LatestTaskRunner(self)
        self._model_box: ValueComboBox[int] = ValueComboBox("Model", {})
        self.dataset_box: ValueComboBox[int] = ValueComboBox("Data set", {})
        self.note_label = FilteredLabel(text_filter, "muted")
        self._scroll_area = QScrollArea(widgetResizable=True)
        selectors = create_row_layout(self._model_box, self.dataset_box, None)
        rows = selectors, self.note_label, self._scroll_area
        self.setLayout(create_column_layout(*rows, stretch=self._scroll_area))

        for box in (self._model_box, self.dataset_box):
            box.currentIndexChanged.connect(self._show_tables)
        self._runner.result_ready.connect(self._on_loaded)
        self._runner.failed.connect(self._on_failed)
        text_filter.toggled.connect(self._populate_choices)

    @property
    def selected_model(self) -> str | None:
        """The name or bundle directory of the displayed model."""
        return self._bundles[self._model_box.value] if self._models else None

    def load_directory(self, directory: Path) -> None:
        self._models = []
        self._populate_choices()
        self.note_label.set_content("Reading…", "Reading…")
        self._runner.submit(lambda: (_read_metrics(directory), read_plan(directory)))

    def _on_loaded(self, result: tuple[SegmentationMetrics, EvaluationPlan]) -> None:
        metrics, plan = result
        self._models = metrics.models
        self._bundles = plan.models
        self._populate_choices()

    def _on_failed(self, error: Exception) -> None:
        self.note_label.set_content(format_task_error(error))

    def _populate_choices(self) -> None:
        for box, noun, names in (
            (self._model_box, "Model", [model.name for model in self._models]),
            (self.dataset_box, "Data set", list(self._models[0].datasets) if self._models else []),
        ):
            titles = (
                self._text_filter.apply(name, f"{noun} {n}") for n, name in enumerate(names, 1)
            )
            box.set_choices(dict(enumerate(titles)))
            box.setVisible(bool(names))
        self._show_tables()

    def _show_tables(self) -> None:
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(0, 6, 0, 0)
        layout.setSpacing(14)
        self.tables = []
        if self._models:
            datasets = list(self._models[self._model_box.value].datasets.values())
            dataset = datasets[self.dataset_box.value]
            note = " ".join(
                [f"{formatting.format_scope(dataset)}.", *formatting.list_warnings(dataset)]
            )
            note += " Parentheses give 95% confidence intervals."
            self.note_label.set_content(note, note)
            self.tables = [self._create_table(table) for table in formatting.build_tables(dataset)]
        for table in self.tables:
            layout.addWidget(table)
        layout.addStretch()
        self._scroll_area.setWidget(content)

    def _create_table(self, table: formatting.Table) -> TextTable:
        noun = table.headings[0]
        rows = [list(map(str, row)) for row in table.rows]
        if noun == "Label":  # labels are directory names, which may be patients' names
            for number, row in enumerate(rows[1:], 1):
                row[0] = self._text_filter.apply(row[0], f"Label {number}")
        widget = TextTable(noun, table.headings)
        widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        widget.set_rows(rows, max_visible_rows=len(rows))
        return widget


def _read_metrics(directory: Path) -> SegmentationMetrics:
    content = (directory / METRICS_FILENAME).read_bytes()
    return msgspec.json.decode(content, type=SegmentationMetrics)
