"""The form for an evaluation job."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QFileDialog,
    QFormLayout,
    QGridLayout,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from octviewer.classification.bundle import DEFAULT_MODEL
from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped
from octviewer.gui.train.form_widgets import (
    DATASET_HINT,
    MASK_SET_HINT,
    DatasetChooser,
    JobForm,
    format_task_error,
)
from octviewer.gui.widgets.buttons import create_button, create_row_layout
from octviewer.gui.widgets.controls import SpacingSpinBox
from octviewer.gui.widgets.parameter_form import NoWheelComboBox
from octviewer.gui.widgets.text import (
    TextFilter,
    capitalize_message,
    create_label,
    escape_mnemonics,
    escape_tooltip,
    format_short_path,
)
from octviewer.gui.workers import LatestTaskRunner
from octviewer.inference.bundle import read_bundle_task
from octviewer.physics.intensity_model import AXIAL_UM_LIMITS
from octviewer.segmentation.bundle import SegmentationBundle, load_segmentation_bundle
from trainer.evaluation.inputs import EvaluationSet, load_models, read_evaluation_sets
from trainer.evaluation.plan import (
    DEFAULT_SAMPLE_SIZE,
    EXPERIMENT_TITLES,
    FLAG_DESCRIPTIONS,
    SAMPLE_SIZE_RANGE,
    EvaluationPlan,
)
from trainer.segmentation.evaluation import select_evaluation_sets
from trainer.segmentation.sources import Source

_SPLIT_TITLES = {
    "": "Test, or all if there is none",
    "validation": "Validation patients",
    "train": "Training patients",
    "all": "All",
}


def _is_segmentation_model(model: str) -> bool:
    try:
        return read_bundle_task(model) == SegmentationBundle.task
    except InputError:  # reported when the plan is validated
        return False


class ModelList(QWidget):
    """A check box for each model: the name of a shipped one, or a bundle directory."""

    changed = Signal()

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.selected: list[str] = []
        """In the order of selection. They have one task."""
        self.is_segmentation = False
        self.checkboxes: dict[str, QCheckBox] = {}
        self._text_filter = text_filter
        self._shipped_models = list(list_shipped("model"))
        self._trained_models: list[str] = []
        self._added_models: list[str] = []
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._update_checkboxes()
        text_filter.toggled.connect(self._update_checkboxes)

    def set_trained_models(self, models: Iterable[str]) -> None:
        self._trained_models = list(models)
        self._update_checkboxes()

    def add_bundle(self, directory: Path) -> None:
        self._added_models.append(str(directory))
        self._update_checkboxes()
        self.checkboxes[str(directory)].setChecked(True)

    def select_models(self, models: list[str]) -> None:
        for checkbox in self.checkboxes.values():
            checkbox.setChecked(False)
        for model in models:
            self.checkboxes[model].setChecked(True)

    def _update_checkboxes(self) -> None:
        custom_models = list(dict.fromkeys([*self._trained_models, *self._added_models]))
        titles = {model: model for model in self._shipped_models}
        for number, model in enumerate(custom_models, 1):
            titles[model] = self._text_filter.apply(
                format_short_path(model), f"Custom model {number}"
            )
        for model in self.checkboxes.keys() - titles.keys():
            self.checkboxes[model].setChecked(False)
            self.checkboxes.pop(model).deleteLater()
        for model, title in titles.items():
            if model not in self.checkboxes:
                self.checkboxes[model] = QCheckBox()
                self.checkboxes[model].toggled.connect(partial(self._on_toggled, model))
                self._layout.addWidget(self.checkboxes[model])
            self.checkboxes[model].setText(escape_mnemonics(title))
            self.checkboxes[model].setToolTip(self._text_filter.apply(escape_tooltip(model), ""))

    def _on_toggled(self, model: str, is_checked: bool) -> None:
        if is_checked:
            if _is_segmentation_model(model) != self.is_segmentation:
                self.is_segmentation = not self.is_segmentation
                for other in self.selected.copy():
                    self.checkboxes[other].setChecked(False)
            self.selected.append(model)
        else:
            self.selected.remove(model)
        self.changed.emit()


class EvaluationForm(JobForm):
    submitted = Signal(object)
    """With the EvaluationPlan."""

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__("Start evaluation", text_filter)
        self._dataset: Path | None = None
        self._external_dataset: Path | None = None
        self._requires_test_split = False
        self._runner = LatestTaskRunner(self)
        self._chooser = DatasetChooser(text_filter)
        self._external_chooser = DatasetChooser(text_filter, "None")
        self._clear_button = create_button("Clear", partial(self.set_external_dataset, None))
        self._external_chooser.row.insertWidget(1, self._clear_button)
        self._status_label = create_label(DATASET_HINT, "muted", wrap=True)
        self._reference_label = create_label("", "muted", wrap=True)
        self.model_list = ModelList(text_filter)
        self.experiment_boxes = {
            experiment: QCheckBox(title) for experiment, title in EXPERIMENT_TITLES.items()
        }
        self._flag_boxes = {
            name: QCheckBox(capitalize_message(text)) for name, text in FLAG_DESCRIPTIONS.items()
        }
        self._sample_box = QSpinBox(suffix=" B-scans")
        self._sample_box.setAccessibleName("Sample size")
        self._sample_box.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self._sample_box.setRange(*SAMPLE_SIZE_RANGE)
        self._sample_box.setValue(DEFAULT_SAMPLE_SIZE)
        self._sample_box.setToolTip("Sample size for robustness, heatmaps and auxiliary outputs")
        self.split_box = NoWheelComboBox("Split", _SPLIT_TITLES)
        self.axial_box = SpacingSpinBox(*AXIAL_UM_LIMITS, "Unknown")
        self.axial_box.setAccessibleName("Axial spacing")
        self.axial_box.setToolTip("Without it, boundary errors are in pixels")
        self._classification_options = QWidget()
        self._segmentation_options = QWidget()
        self._create_layout()

        self.model_list.changed.connect(self._validate)
        self._flag_boxes["shared_labels"].toggled.connect(self._validate)
        self.split_box.currentIndexChanged.connect(self._validate)
        self.axial_box.valueChanged.connect(self._validate)
        self._chooser.path_selected.connect(self.set_dataset)
        self._external_chooser.path_selected.connect(self.set_external_dataset)
        self._runner.result_ready.connect(self._on_dataset_read)
        self._runner.failed.connect(self._on_failed)
        self.start_button.clicked.connect(lambda: self.submitted.emit(self._build_plan()))
        self.model_list.select_models([DEFAULT_MODEL])

    def set_dataset(self, path: Path, *, requires_test_split: bool = False) -> None:
        """Set `requires_test_split` for the data set that a selected model was trained on."""
        self._dataset = path.absolute()
        self._requires_test_split = requires_test_split
        self._validate()

    def set_external_dataset(self, path: Path | None) -> None:
        self._external_dataset = path and path.absolute()
        self._validate()

    def _create_layout(self) -> None:
        add_button = create_button("Add bundle…", self._browse_bundle)
        add_row = QWidget()
        add_row.setLayout(
            create_row_layout(self._reference_label, add_button, stretch=self._reference_label)
        )
        experiments = QWidget()
        grid = QGridLayout(experiments)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, checkbox in enumerate(self.experiment_boxes.values()):
            checkbox.setChecked(True)
            grid.addWidget(checkbox, *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)
        sample_row = create_row_layout(
            create_label("Sample"), self._sample_box, stretch=self._sample_box
        )
        grid.addLayout(sample_row, *divmod(len(self.experiment_boxes), 2))
        self._external_chooser.setToolTip("Measures the generalization gap to another data set")
        options = QVBoxLayout(self._classification_options)
        options.setContentsMargins(0, 0, 0, 0)
        sections: list[tuple[QVBoxLayout, str, list[QWidget]]] = [
            (self.body, "DATA SET", [self._chooser, self._status_label]),
            (self.body, "MODELS", [self.model_list, add_row]),
            (options, "EXTERNAL DATA SET (OPTIONAL)", [self._external_chooser]),
            (options, "EXPERIMENTS", [experiments]),
            (options, "OPTIONS", [*self._flag_boxes.values()]),
        ]
        for layout, heading, widgets in sections:
            for widget in (create_label(heading, "section"), *widgets):
                layout.addWidget(widget)
            layout.addSpacing(8)
        form = QFormLayout(self._segmentation_options)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow(create_label("OPTIONS", "section"))
        form.addRow(create_label("Split"), self.split_box)
        form.addRow(create_label("Axial spacing"), self.axial_box)
        self.body.addWidget(self._classification_options)
        self.body.addWidget(self._segmentation_options)
        self.body.addStretch()

    @property
    def _hint(self) -> str:
        return MASK_SET_HINT if self.model_list.is_segmentation else DATASET_HINT

    def _build_plan(self) -> EvaluationPlan:
        if self.model_list.is_segmentation:
            return EvaluationPlan(
                data=str(self._dataset),
                models=tuple(self.model_list.selected),
                split=self.split_box.value or None,
                axial_um=self.axial_box.value_um,
            )
        return EvaluationPlan(
            data=str(self._dataset),
            models=tuple(self.model_list.selected),
            against=str(self._external_dataset) if self._external_dataset else None,
            experiments=tuple(key for key, box in self.experiment_boxes.items() if box.isChecked()),
            sample=self._sample_box.value(),
            narrow=self._flag_boxes["narrow"].isChecked(),
            shared_labels=self._flag_boxes["shared_labels"].isChecked(),
            identifiers=self._flag_boxes["identifiers"].isChecked(),
        )

    def _validate(self) -> None:
        models = self.model_list.selected
        self._chooser.show_path(self._dataset)
        self._external_chooser.show_path(self._external_dataset)
        self._clear_button.setVisible(self._external_dataset is not None)
        self._reference_label.setText("The first selected is the reference" if models[1:] else "")
        is_segmentation = self.model_list.is_segmentation
        self._classification_options.setHidden(is_segmentation)
        self._segmentation_options.setVisible(is_segmentation)
        self._status_label.setText(self._hint)
        self.show_validation(is_valid=False, error="" if models else "select a model")
        self._runner.cancel()
        if self._dataset and models:
            plan = self._build_plan()
            self._status_label.setText("Reading…")
            self._runner.submit(
                partial(_read_mask_sets if is_segmentation else _read_dataset, plan)
            )

    def _on_dataset_read(self, dataset: EvaluationSet | list[tuple[Source, str]]) -> None:
        if not isinstance(dataset, EvaluationSet):
            count = sum(len(source.examples) for source, _ in dataset)
            splits = " and ".join(sorted({split for _, split in dataset}))
            self._status_label.setText(f"{count:,} scans, split: {splits}")
            self.show_validation(is_valid=True)
            return
        label_count = len({example.label for example in dataset.examples})
        scope = "the test split" if dataset.split == "test" else "no test split, so all are scored"
        self._status_label.setText(
            f"{len(dataset.examples):,} scans, {label_count} labels: {scope}"
        )
        if self._requires_test_split and dataset.split != "test":
            error = "the model was trained on this data set, and it has no test split"
            self.show_validation(is_valid=False, error=f"{error}: select another")
        else:
            self.show_validation(is_valid=True)

    def _on_failed(self, error: Exception) -> None:
        self._status_label.setText(self._hint)
        self.show_validation(is_valid=False, error=format_task_error(error))

    def _browse_bundle(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Add a model bundle"):
            self.model_list.add_bundle(Path(directory))


def _read_dataset(plan: EvaluationPlan) -> EvaluationSet:
    return read_evaluation_sets(plan, load_models(plan))["first"]


def _read_mask_sets(plan: EvaluationPlan) -> list[tuple[Source, str]]:
    return select_evaluation_sets(plan, list(map(load_segmentation_bundle, plan.models)))
