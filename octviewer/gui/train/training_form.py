"""The form for a training job: the data set, its label mapping and the recipe."""

from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFormLayout, QWidget

from octviewer.gui.train.form_widgets import (
    DATASET_HINT,
    HIDDEN_MESSAGE,
    MASK_SET_HINT,
    DatasetChooser,
    FilteredLabel,
    JobForm,
    format_task_error,
)
from octviewer.gui.train.recipe_form import RecipeForm
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.parameter_form import NoWheelComboBox
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import TextFilter, capitalize_message, create_label
from octviewer.gui.workers import GeneratorRunner
from trainer.data.manifest import SPLITS
from trainer.data.validation import DatasetReport, validate_dataset
from trainer.recipe import Recipe
from trainer.recipe_files import AnyRecipe
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.splits import validate_segmentation_dataset

_DATASET_SETTINGS = (
    *("seed", "validation_share", "keep_validation"),
    *("patient_pattern", "label_map", "start_from"),
    *("task", "validation_fraction", "mask_classes", "simulated_per_batch", "widths", "backbone"),
)
"""The fields of either recipe that the data set's validation depends on."""


class DatasetPanel(QWidget):
    """The selected data set: its counts, its warnings, and a mapping of its new labels."""

    changed = Signal()

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.path: Path | None = None
        self.report: DatasetReport | None = None
        """None while the data set is being listed, and if it is invalid."""
        self.mapping_boxes: dict[str, NoWheelComboBox] = {}
        self._text_filter = text_filter
        self._recipe: AnyRecipe = Recipe()
        self._mapped_labels: dict[str, str] = {}
        self._runner = GeneratorRunner(self, interval_ms=200)
        self._chooser = DatasetChooser(text_filter)
        self.status_label = create_label(DATASET_HINT, "muted", wrap=True)
        self.counts_table = TextTable("B-scans by label", ["Label", *map(str.capitalize, SPLITS)])
        self.counts_table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.counts_table.hide()
        self._mapping_layout = QFormLayout(verticalSpacing=4)
        self.warnings_label = FilteredLabel(text_filter, "warning")
        heading = create_label("DATA SET", "section")
        rows = self._chooser, self.status_label, self.counts_table, self._mapping_layout
        self.setLayout(create_column_layout(heading, *rows, self.warnings_label))

        self._chooser.path_selected.connect(self.set_path)
        self._runner.progress.connect(self._on_progress)
        self._runner.failed.connect(self._on_failed)
        text_filter.toggled.connect(self._show_labels)

    @property
    def recipe(self) -> AnyRecipe:
        """The recipe with this panel's label mapping."""
        if isinstance(self._recipe, SegmentationRecipe):
            return self._recipe
        label_map = self._recipe.label_map | self._mapped_labels
        return replace(self._recipe, label_map={a: b for a, b in label_map.items() if a != b})

    @property
    def _is_segmentation(self) -> bool:
        return isinstance(self._recipe, SegmentationRecipe)

    @property
    def _hint(self) -> str:
        return MASK_SET_HINT if self._is_segmentation else DATASET_HINT

    def set_path(self, path: Path) -> None:
        self.path = path
        self._chooser.show_path(path)
        self._mapped_labels = {}
        self._validate()

    def set_recipe(self, recipe: AnyRecipe) -> None:
        previous = self._recipe
        self._recipe = recipe
        if recipe.start_from != previous.start_from:
            self._mapped_labels = {}
        if self.path is None:
            self.status_label.setText(self._hint)
        if any(getattr(recipe, k, None) != getattr(previous, k, None) for k in _DATASET_SETTINGS):
            self._validate()

    def _validate(self) -> None:
        if path := self.path:
            recipe = self.recipe
            self.report = None
            self.status_label.setText("Reading…")
            self.warnings_label.set_content("")
            if isinstance(recipe, SegmentationRecipe):
                self._runner.submit(lambda _: validate_segmentation_dataset(path, recipe))
            else:
                self._runner.submit(lambda _: validate_dataset(path, recipe))
            self.changed.emit()

    def _on_progress(self, reports: list[DatasetReport]) -> None:
        is_first = self.report is None
        self.report = report = reports[-1]
        total = sum(sum(counts.values()) for counts in report.counts.values())
        status = f"{total:,} scans"
        if not self._is_segmentation:
            status += f", {len(report.counts['train'])} labels"
        if report.unchecked_count:
            status += f", {report.unchecked_count:,} not yet checked"
        self.status_label.setText(status)
        warnings = "\n".join(f"▲ {capitalize_message(problem)}" for problem in report.problems)
        self.warnings_label.set_content(warnings, f"▲ Warning: {HIDDEN_MESSAGE}")
        if is_first:
            self._show_labels()
            self.changed.emit()

    def _on_failed(self, error: Exception) -> None:
        self.report = None
        self.status_label.setText(self._hint)
        self._show_labels()
        self.changed.emit()
        self.warnings_label.set_content(
            f"▲ {format_task_error(error)}", f"▲ Error: {HIDDEN_MESSAGE}"
        )

    def _show_labels(self) -> None:
        self.mapping_boxes = {}
        while self._mapping_layout.rowCount():
            self._mapping_layout.removeRow(0)
        self.counts_table.setVisible(self.report is not None)
        if self.report is None:
            self.counts_table.setRowCount(0)
            return
        recipe = self.recipe
        label_map = recipe.label_map if isinstance(recipe, Recipe) else {}
        model_labels = self.report.model_labels
        labels = sorted({label for counts in self.report.counts.values() for label in counts})
        heading = "Data set" if self._is_segmentation else "Label"
        self.counts_table.setHorizontalHeaderLabels([heading])
        # Labels are directory names, so the wrong directory turns patients' names into labels.
        titles = {
            label: self._text_filter.apply(label, f"{heading} {number}")
            for number, label in enumerate(sorted({*labels, *label_map} - {*model_labels}), 1)
        }
        counts = [self.report.counts.get(split, {}) for split in SPLITS]
        rows = [
            [titles.get(label, label), *(f"{split.get(label, 0):,}" for split in counts)]
            for label in labels
        ]
        self.counts_table.set_rows(rows, max_visible_rows=9)
        for label, title in titles.items() if model_labels else ():
            self._add_mapping_row(label, title, label_map.get(label, label), model_labels)

    def _add_mapping_row(
        self, label: str, title: str, target: str, model_labels: tuple[str, ...]
    ) -> None:
        choices = {target: self._text_filter.apply(target, "Another new class"), label: "New class"}
        box = NoWheelComboBox("Label mapping", choices | {name: name for name in model_labels})
        box.set_value(target)
        box.currentIndexChanged.connect(lambda: self._map_label(label, box.value))
        self._mapping_layout.addRow(create_label(f"Train {title} as"), box)
        self.mapping_boxes[label] = box

    def _map_label(self, label: str, target: str) -> None:
        self._mapped_labels[label] = target
        self._validate()


class TrainingForm(JobForm):
    submitted = Signal(object, object)
    """With the data set's path and the recipe."""

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__("Start training", text_filter)
        self.dataset_panel = DatasetPanel(text_filter)
        self.recipe_form = RecipeForm(text_filter)
        self.body.setSpacing(16)
        self.body.addWidget(self.dataset_panel)
        self.body.addWidget(self.recipe_form, 1)

        self.dataset_panel.changed.connect(self._update_validation)
        self.recipe_form.changed.connect(self._on_recipe_changed)
        self.start_button.clicked.connect(self._on_start_clicked)
        self._on_recipe_changed()

    def _on_recipe_changed(self) -> None:
        self.dataset_panel.set_recipe(self.recipe_form.recipe)
        self._update_validation()

    def _update_validation(self) -> None:
        error = self.recipe_form.error
        is_valid = self.dataset_panel.report is not None and not error
        self.show_validation(is_valid=is_valid, error=error)

    def _on_start_clicked(self) -> None:
        self.submitted.emit(self.dataset_panel.path, self.dataset_panel.recipe)
