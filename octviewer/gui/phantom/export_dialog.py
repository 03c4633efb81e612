"""The dialog that exports a labelled data set, as `octviewer simulate` does."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QFileDialog,
    QFormLayout,
    QGridLayout,
    QLineEdit,
    QWidget,
)

from octviewer.core.errors import InputError
from octviewer.core.resources import list_shipped
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.parameter_text import format_display_value
from octviewer.gui.phantom.task_bar import TaskBar
from octviewer.gui.widgets.buttons import create_button, create_row_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.parameter_form import IntegerEdit
from octviewer.gui.widgets.text import create_label
from octviewer.phantom.export import export_dataset
from octviewer.phantom.parameters import MAX_SEED, Pathology, PhantomParameters

_WIDTH = 580
_DESCRIPTION = (
    "Adds one PNG per eye to the output directory, with labels.csv for training and truth.h5: "
    "ground-truth layer boundaries, lesion masks and attenuation. The Variation parameters scale "
    "the differences between eyes. Cancelling leaves the directory unchanged."
)


class ExportDialog(QDialog):
    """Closes when the export starts. `task` runs the export and shows its progress."""

    def __init__(self, editor: PhantomEditor, task: TaskBar, parent: QWidget) -> None:
        super().__init__(parent)
        self._editor = editor
        self._task = task
        self._count_text = ""
        self._is_deidentified = False
        self.output_directory = Path()
        self.setWindowTitle("Export a data set")
        self.is_random = ValueComboBox("Eyes", {True: "Random eyes", False: "Current eye only"})
        self.pathologies = {pathology: QCheckBox(pathology) for pathology in Pathology}
        self._pathology_grid = QWidget()
        self.eye_count = IntegerEdit("Eye count", 50, 1, 100_000)
        self.seed = IntegerEdit("Seed", 0, 0, MAX_SEED)
        self.fix_edits = QCheckBox("Fix the edited parameters in every eye")
        self.fix_edits.setChecked(True)
        self.edits_label = create_label("", "muted", wrap=True)
        self.include_volumes = QCheckBox("Also export each eye’s volume. B-scans:")
        self.bscan_count = IntegerEdit("B-scan count", 49, 2, 512)
        self.bscan_count.setEnabled(False)
        self.directory_edit = QLineEdit()
        self.directory_edit.setAccessibleName("Output directory")
        self.error_label = create_label("", "warning", wrap=True)
        self._form = QFormLayout(self)
        self._create_layout()
        self.is_random.currentIndexChanged.connect(self._update_enabled)
        self.include_volumes.toggled.connect(self.bscan_count.setEnabled)
        task.succeeded.connect(self._on_export_succeeded)

    def open(self) -> None:
        edits = self._editor.state.edits
        assignments = (f"{key}={format_display_value(key, value)}" for key, value in edits.items())
        self.edits_label.setText(", ".join(assignments))
        for widget in (self.fix_edits, self.edits_label):
            self._form.setRowVisible(widget, bool(edits))
        self.error_label.clear()
        self.resize(_WIDTH, self.heightForWidth(_WIDTH))
        super().open()

    def set_deidentified(self, *, enabled: bool) -> None:
        self._is_deidentified = enabled
        mode = QLineEdit.EchoMode
        self.directory_edit.setEchoMode(mode.Password if enabled else mode.Normal)

    def _create_layout(self) -> None:
        grid = QGridLayout(self._pathology_grid)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, checkbox in enumerate(self.pathologies.values()):
            checkbox.setChecked(True)
            grid.addWidget(checkbox, *divmod(index, 5))
        browse_button = create_button("Choose…", self._browse_directory)
        cancel_button = create_button("Cancel", self.reject)
        export_button = create_button("Export", self._start_export, role="accent")
        export_button.setDefault(True)
        form = self._form
        form.setContentsMargins(16, 14, 16, 14)
        form.setSpacing(9)
        form.addRow(create_label(_DESCRIPTION, "muted", wrap=True))
        form.addRow("Eyes", self.is_random)
        form.addRow("Pathologies", self._pathology_grid)
        form.addRow("Eyes per pathology", self.eye_count)
        form.addRow("Seed", self.seed)
        form.addRow("", self.fix_edits)
        form.addRow("", self.edits_label)
        form.addRow("", create_row_layout(self.include_volumes, self.bscan_count, None))
        form.addRow("Output directory", create_row_layout(self.directory_edit, browse_button))
        buttons = cancel_button, export_button
        form.addRow(create_row_layout(self.error_label, *buttons, stretch=self.error_label))
        self.setMinimumWidth(_WIDTH)

    def _update_enabled(self) -> None:
        widgets = self._pathology_grid, self.eye_count, self.seed, self.fix_edits, self.edits_label
        for widget in widgets:
            widget.setEnabled(self.is_random.value)

    def _browse_directory(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Export to", self.directory_edit.text()):
            self.directory_edit.setText(path)

    def _get_eyes(self) -> tuple[Iterable[PhantomParameters], int]:
        """Return the eyes, which are sampled lazily, and their count."""
        state = self._editor.state
        if not self.is_random.value:
            return [state.phantom], 1
        pathologies = [name for name, checkbox in self.pathologies.items() if checkbox.isChecked()]
        if not pathologies:
            raise InputError("Choose at least one pathology.")
        count = self.eye_count.get_value()
        seed = self.seed.get_value()
        eyes = state.sample_eyes(count, seed, pathologies, fix_edits=self.fix_edits.isChecked())
        return eyes, count * len(pathologies)

    def _get_scanner_name(self) -> str:
        """The name of a preset file may be that of the patient whose scan it was fitted to."""
        state = self._editor.state
        is_hidden = self._is_deidentified and state.source not in list_shipped("preset")
        return "custom" if is_hidden else state.preset_name

    def _start_export(self) -> None:
        directory = self.directory_edit.text().strip()
        try:
            eyes, eye_count = self._get_eyes()
            bscan_count = self.bscan_count.get_value() if self.include_volumes.isChecked() else 0
            if self._task.is_running:
                raise InputError("An export is running: wait for it, or cancel it.")
            if not directory:
                raise InputError("Choose an output directory.")
        except InputError as error:
            self.error_label.setText(str(error))
            return
        self.output_directory = Path(directory).expanduser().absolute()
        self._count_text = "1 eye" if eye_count == 1 else f"{eye_count} eyes"
        scanner = self._get_scanner_name()
        export = partial(export_dataset, eyes, self.output_directory, scanner, bscan_count)
        self._task.start(f"Exporting {self._count_text}", eye_count * (1 + bscan_count), export)
        self.accept()

    def _on_export_succeeded(self) -> None:
        summary = f"Exported {self._count_text}, with truth.h5 and labels.csv"
        self._task.show_message(f"{summary}, to {self.output_directory}", deidentified=summary)
        self._task.action_button.show()
