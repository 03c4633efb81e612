"""A finished evaluation: its overall metrics and its confusion matrix."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent
from PySide6.QtWidgets import (
    QComboBox,
    QGridLayout,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from octviewer.classification.bundle import list_shipped_classifiers
from octviewer.gui import theme
from octviewer.gui.train.form_widgets import FilteredLabel, format_task_error
from octviewer.gui.widgets.buttons import create_row_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import TextFilter, create_label, escape_tooltip
from octviewer.gui.workers import LatestTaskRunner
from trainer.evaluation import formatting
from trainer.evaluation.metrics import ConfusionMatrices, Metrics
from trainer.evaluation.outputs import Evaluation, read_evaluation
from trainer.evaluation.plan import EvaluationPlan, read_plan

_DISPLAYED_METRICS = (
    *("accuracy", "balanced_accuracy", "macro_precision", "macro_f1", "macro_specificity"),
    *("macro_auc", "ece", "error_detection_auc", "unsure", "refused", "missed_disease"),
    "under_triage",
)
_MATRIX_HINT = (
    "Rows are the ground truth, and columns the prediction. Click a cell to open its scans."
)


class ConfusionMatrix(QTableWidget):
    cell_activated = Signal(str, object)
    """With the target label, and the predicted label or None."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Confusion matrix")
        self._confusion = ConfusionMatrices([], [], [], [])
        self.setTabKeyNavigation(False)
        self.setCornerButtonEnabled(False)
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.setStyleSheet(f"""
            QTableView {{ gridline-color: {theme.LINE}; }}
            QTableCornerButton::section {{ background: {theme.PANEL}; border: none; }}
            QHeaderView::section {{ font-size: 11px; border: none; padding: 3px 1px; }}
        """)
        for header, max_size in ((self.horizontalHeader(), 110), (self.verticalHeader(), 44)):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
            header.setMaximumSectionSize(max_size)
            header.setSectionsClickable(False)
            header.setHighlightSections(False)
        self.cellClicked.connect(self._activate_cell)

    def show_matrix(self, confusion: ConfusionMatrices, *, exact: bool) -> None:
        self._confusion = confusion
        self.clear()
        self.setRowCount(len(confusion.rows))
        self.setColumnCount(len(confusion.columns))
        self.setVerticalHeaderLabels(confusion.rows)
        self.setHorizontalHeaderLabels([label or "None" for label in confusion.columns])
        for row, counts in enumerate(confusion.exact if exact else confusion.hierarchical):
            for column, count in enumerate(counts):
                if count:
                    labels = confusion.rows[row], confusion.columns[column]
                    self.setItem(row, column, _create_cell(*labels, count, sum(counts)))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._activate_cell(self.currentRow(), self.currentColumn())
        else:
            super().keyPressEvent(event)

    def _activate_cell(self, row: int, column: int) -> None:
        if self.item(row, column):
            self.cell_activated.emit(self._confusion.rows[row], self._confusion.columns[column])


def _create_cell(target: str, predicted: str | None, count: int, total: int) -> QTableWidgetItem:
    cell = QTableWidgetItem(f"{count:,}")
    font = cell.font()
    font.setBold(predicted == target)
    cell.setFont(font)
    color = QColor(theme.ACCENT if predicted == target else theme.URGENT)
    color.setAlphaF(0.15 + 0.35 * count / total)
    cell.setBackground(color)
    cell.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
    outcome = f"predicted as {predicted}" if predicted else "without a prediction"
    cell.setToolTip(escape_tooltip(f"{count:,} of {total:,} {target} B-scans {outcome}"))
    return cell


class EvaluationView(QWidget):
    scans_selected = Signal(list)

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.evaluation: Evaluation | None = None
        self._models: tuple[str, ...] = ()
        self._text_filter = text_filter
        self._runner = LatestTaskRunner(self)
        self._model_box: ValueComboBox[int] = ValueComboBox("Model", {})
        self._model_box.setMaximumWidth(260)
        self._exact_box = ValueComboBox(
            "Matching", {False: "Hierarchical match", True: "Exact match"}
        )
        self.metrics_table = TextTable("Metrics", ["Metric", "Value", "95% CI"])
        self.metrics_table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.metrics_table.setFixedWidth(330)
        header = self.metrics_table.horizontalHeader()
        for column, width in ((1, 64), (2, 112)):
            header.setSectionResizeMode(column, QHeaderView.ResizeMode.Fixed)
            header.resizeSection(column, width)
        self.matrix = ConfusionMatrix()
        self.note_label = FilteredLabel(text_filter, "muted")
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setHorizontalSpacing(18)
        boxes: dict[str, QComboBox] = {
            "METRICS": self._model_box,
            "CONFUSION MATRIX": self._exact_box,
        }
        for column, (heading, box) in enumerate(boxes.items()):
            row = create_row_layout(create_label(heading, "section"), None, box)
            layout.addLayout(row, 0, column)
            box.currentIndexChanged.connect(self._show_model)
        layout.addWidget(self.metrics_table, 1, 0, Qt.AlignmentFlag.AlignTop)
        layout.addWidget(self.matrix, 1, 1)
        layout.addWidget(self.note_label, 2, 0, 1, 2)
        layout.setColumnStretch(1, 1)

        self._runner.result_ready.connect(self._on_loaded)
        self._runner.failed.connect(self._on_failed)
        self.matrix.cell_activated.connect(self._on_cell_activated)
        text_filter.toggled.connect(self._populate_models)

    @property
    def selected_model(self) -> str | None:
        """The name or bundle directory of the displayed model."""
        return self._models[self._model_box.value] if self.evaluation else None

    def load_directory(self, directory: Path) -> None:
        self._set_evaluation(None)
        self.note_label.set_content("Reading…", "Reading…")
        self._runner.submit(lambda: (read_evaluation(directory), read_plan(directory)))

    def _on_loaded(self, result: tuple[Evaluation, EvaluationPlan]) -> None:
        evaluation, plan = result
        self._models = plan.models
        self._set_evaluation(evaluation)
        note = _format_note(evaluation.metrics)
        self.note_label.set_content(note, note)

    def _on_failed(self, error: Exception) -> None:
        self.note_label.set_content(format_task_error(error))

    def _set_evaluation(self, evaluation: Evaluation | None) -> None:
        self.evaluation = evaluation
        for widget in (self._model_box, self._exact_box, self.metrics_table, self.matrix):
            widget.setVisible(evaluation is not None)
        self._populate_models()
        self._show_model()

    def _populate_models(self) -> None:
        models = self.evaluation.metrics.models if self.evaluation else []
        titles = {index: model.name for index, model in enumerate(models)}
        for index, name in titles.items():
            if name not in list_shipped_classifiers():
                titles[index] = self._text_filter.apply(name, f"Model {index + 1}")
        self._model_box.set_choices(titles)

    def _show_model(self) -> None:
        if self.evaluation:
            model = self.evaluation.metrics.models[self._model_box.value]
            estimates = {key: getattr(model.overall, key) for key in _DISPLAYED_METRICS}
            rows = [
                (
                    formatting.format_title(key),
                    formatting.format_value(estimate.value, key),
                    formatting.format_interval(estimate, key),
                )
                for key, estimate in estimates.items()
            ]
            self.metrics_table.set_rows(rows, max_visible_rows=len(rows))
            self.matrix.show_matrix(model.confusion, exact=self._exact_box.value)

    def _on_cell_activated(self, target: str, predicted: str | None) -> None:
        if self.evaluation:
            name = self.evaluation.metrics.models[self._model_box.value].name
            exact = self._exact_box.value
            paths = self.evaluation.get_cell_paths(name, target, predicted, exact=exact)
            self.scans_selected.emit(paths)


def _format_note(metrics: Metrics) -> str:
    dataset = metrics.data["first"]
    summary = f"{dataset.scans:,} B-scans"
    if dataset.split == "test":
        summary += " of the test split"
    if metrics.method.narrowed:
        summary += ", with predictions restricted to their labels"
    warning = formatting.format_sample_size_warning(metrics.models[0])
    return " ".join(filter(None, (f"{summary}.", warning, _MATRIX_HINT)))
