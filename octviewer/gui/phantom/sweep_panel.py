"""A sweep over one or two parameters: its form, its plots and its CSV export."""

import math
from collections.abc import Generator, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QWidget

from octviewer.core.errors import InputError
from octviewer.core.parameters import Parameter
from octviewer.core.resources import list_shipped
from octviewer.gui.phantom.charts import SweepPlot
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.parameter_text import format_display_value, format_full_title
from octviewer.gui.phantom.reference_scans import ReferenceScans
from octviewer.gui.phantom.state import PhantomState
from octviewer.gui.phantom.task_bar import TaskBar
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_container,
    create_row_layout,
)
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.dialogs import ask_save_path
from octviewer.gui.widgets.parameter_form import IntegerEdit
from octviewer.gui.widgets.parameter_slider import (
    get_slider_maximum,
    position_to_value,
    value_to_position,
)
from octviewer.gui.widgets.text import create_label
from octviewer.phantom.image_statistics import StatisticsSummary
from octviewer.phantom.parameters import PARAMETERS, ParameterValue
from octviewer.phantom.sweeps import (
    PAPER_GRID,
    SweepPoint,
    expand_grid,
    iterate_sweep,
    write_sweep_csv,
)

_PARAMETER_TITLES = {
    key: format_full_title(parameter)
    for key, parameter in PARAMETERS.items()
    if not key.startswith("variation.")  # the eyes are sampled before the sweep
}
_PLACEHOLDER = """Run plots the mean image statistics over a grid of one or two parameters.
Every grid point uses the same random eyes. The default grid is from the PhysioSpeck-Net paper."""


class _SweepAxis(QWidget):
    def __init__(self, editor: PhantomEditor, titles: dict[str, str], key: str) -> None:
        super().__init__()
        self._editor = editor
        self.key_box = ValueComboBox("Parameter to vary", titles)
        self.key_box.setFixedWidth(150)
        self.key_box.view().setMinimumWidth(300)
        self.values_edit = QLineEdit(placeholderText="Comma-separated values")
        self.values_edit.setAccessibleName("Values")
        self.setLayout(create_row_layout(self.key_box, self.values_edit, stretch=self.values_edit))
        self.key_box.set_value(key)
        self.key_box.currentIndexChanged.connect(self._on_key_changed)
        self._on_key_changed()

    def _on_key_changed(self) -> None:
        key = self.key_box.value
        values: Sequence[ParameterValue] = ()
        if parameter := PARAMETERS.get(key):
            current = parameter.get_value(self._editor.phantom)
            values = PAPER_GRID.get(key) or _suggest_values(parameter, current)
        self.values_edit.setText(", ".join(format_display_value(key, value) for value in values))
        self.values_edit.setToolTip(parameter.allowed_values if parameter else "")
        self.values_edit.setEnabled(parameter is not None)


class SweepPanel(QWidget):
    def __init__(self, editor: PhantomEditor, reference: ReferenceScans, task: TaskBar) -> None:
        super().__init__()
        self._editor = editor
        self._reference = reference
        self.points: list[SweepPoint] = []
        self._reference_summary: StatisticsSummary | None = None
        first_key, second_key = PAPER_GRID
        self.axes = (
            _SweepAxis(editor, _PARAMETER_TITLES, first_key),
            _SweepAxis(editor, {"": "None"} | _PARAMETER_TITLES, second_key),
        )
        self.eye_count = IntegerEdit("Eye count", 10, 1, 1000)
        self.run_button = create_button("Run", self._start_sweep, role="accent")
        self.save_button = create_button("Save CSV…", self._save_csv)
        self.task = task
        self.task.progress.setFixedWidth(90)
        self.description = create_label("", "muted", wrap=True)
        self.legend = create_label("", "muted", wrap=True)
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self._placeholder = create_label(_PLACEHOLDER, "muted", wrap=True)
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.plots = SweepPlot("speckle_contrast"), SweepPlot("gradient_energy")
        self._create_layout()
        self.task.items_ready.connect(self._on_items_ready)
        for field in (self.eye_count, *(axis.values_edit for axis in self.axes)):
            field.returnPressed.connect(self._start_sweep)
        self._update_plots()

    def _create_layout(self) -> None:
        unit = create_label("eyes", "muted")
        actions = create_row_layout(self.eye_count, unit, None, self.save_button, self.run_button)
        status = self.legend, self.description, self.task
        form = create_container(create_column_layout(*self.axes, actions, *status, None))
        form.setFixedWidth(330)
        layout = create_row_layout(form, spacing=16, margins=(10, 8, 10, 4))
        self.setLayout(layout)
        for content in (self._placeholder, *self.plots):
            layout.addWidget(content, 1)

    def _start_sweep(self) -> None:
        axes = [axis for axis in self.axes if axis.key_box.value]
        grid = {axis.key_box.value: axis.values_edit.text().strip(", ").split(",") for axis in axes}
        self.task.cancel()
        try:
            if len(grid) < len(axes):
                raise InputError("Choose two different parameters.")
            points = expand_grid(grid)
            count = self.eye_count.get_value()
        except InputError as error:
            self.task.show_message(str(error), "warning")
            return
        state = self._editor.state
        sample = self._reference.sample
        self.points = []
        self._reference_summary = sample.pooled_summary if sample else None
        # A preset file's name may identify a patient.
        preset = state.source if state.source in list_shipped("preset") else "a preset file"
        suffix = ", compared with the real scans" if sample else ""
        self.description.setText(f"{count} × {state.phantom.pathology} from {preset}{suffix}")
        self._update_plots()
        step_count = len(points) * (count + 1)
        self.task.start("Sweeping", step_count, partial(_run_sweep, state, count, points))

    def _on_items_ready(self, items: list[SweepPoint | None]) -> None:
        if points := [item for item in items if item]:
            self.points += points
            self._update_plots()

    def _update_plots(self) -> None:
        rows = [point.to_csv_row(self._reference_summary) for point in self.points]
        self.save_button.setEnabled(bool(rows))
        for plot in self.plots:
            plot.show_rows(rows)
            plot.setVisible(bool(rows))
        self._placeholder.setHidden(bool(rows))
        self.legend.setText(self.plots[0].legend_html)
        self.legend.setVisible(bool(self.legend.text()))

    def _save_csv(self) -> None:
        if path := ask_save_path(self, "Save the sweep", "sweep.csv", "CSV files (*.csv)"):
            write_sweep_csv(path, self.points, self._reference_summary)


def _suggest_values(parameter: Parameter, value: ParameterValue) -> list[ParameterValue]:
    """Return up to five values around `value`, a tenth of the slider apart."""
    maximum = get_slider_maximum(parameter)
    if not maximum:
        return [*parameter.choices] or [0, 1, 2]
    center = value_to_position(parameter, float(value))
    step = math.ceil(maximum / 10)
    positions = (min(max(center + step * offset, 0), maximum) for offset in range(-2, 3))
    rounded = (float(f"{position_to_value(parameter, position):.3g}") for position in positions)
    return list(dict.fromkeys(map(parameter.clamp, rounded)))


def _run_sweep(
    state: PhantomState, count: int, points: list[dict[str, ParameterValue]]
) -> Generator[SweepPoint | None]:
    return iterate_sweep(list(state.sample_eyes(count, state.preset.seed)), points)
