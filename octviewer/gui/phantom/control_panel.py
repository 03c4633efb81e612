"""The left column: preset, pathology, undo, and the parameter form."""

from collections import defaultdict
from pathlib import Path

from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QFileDialog, QGridLayout, QTabWidget, QWidget

from octviewer.core.parameters import Parameter
from octviewer.core.resources import list_shipped
from octviewer.gui.phantom.editor import LAST_USED_FILE, PhantomEditor
from octviewer.gui.phantom.layer_table import LayerTableWidget
from octviewer.gui.phantom.parameter_text import format_group_title
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_container,
    create_icon_button,
    create_row_layout,
)
from octviewer.gui.widgets.dialogs import ask_save_path
from octviewer.gui.widgets.parameter_form import NoWheelComboBox, ParameterForm
from octviewer.gui.widgets.text import TextFilter, create_label
from octviewer.phantom.parameters import PARAMETERS, Pathology, PhantomParameters
from octviewer.physics.intensity_model import DisplayTransform

_PRESET_FILTER = "Presets (*.toml)"
_PATHOLOGY_TITLES = {name: name for name in PARAMETERS["pathology"].choices}
_PATHOLOGY_TITLES["OTHER"] = "OTHER (ERM)"


class ControlPanel(QWidget):
    def __init__(self, editor: PhantomEditor, text_filter: TextFilter) -> None:
        super().__init__()
        self._editor = editor
        self._shipped_presets = {name: name for name in list_shipped("preset")}
        self._preset_files: list[str] = []
        self._text_filter = text_filter
        self.preset = NoWheelComboBox("Preset", self._shipped_presets)
        self.pathology = NoWheelComboBox("Pathology", _PATHOLOGY_TITLES)
        self.open_button = create_button("Open…", self._browse_preset, "Open a preset file")
        self.save_button = create_button("Save…", self._save_preset, "Save as a preset (Ctrl+S)")
        self.new_eye_button = create_button(
            "New eye", editor.resample_eye, "Sample a random eye. Edited values stay fixed"
        )
        self.new_noise_button = create_button(
            "New noise", editor.resample_noise, "Resample speckle and noise for the same eye"
        )
        self.undo_button = create_icon_button("undo", editor.undo, "Undo (Ctrl+Z)")
        self.redo_button = create_icon_button("redo", editor.redo, "Redo (Ctrl+Shift+Z)")
        self.reset_button = create_button(
            "Reset all", self._reset_all, "Restore the preset", "icon"
        )
        self.form = ParameterForm(_group_parameters(), expanded=("Lesion", "Optics", "Noise"))
        self.layer_table = LayerTableWidget(editor)
        self.tabs = QTabWidget()
        self._create_layout()
        for keys, slot in (
            ("Ctrl+Z", editor.undo),
            ("Ctrl+Shift+Z", editor.redo),
            ("Ctrl+Y", editor.redo),
            ("Ctrl+S", self._save_preset),
            ("Ctrl+F", self._focus_search),
        ):
            QShortcut(QKeySequence(keys), self, slot)
        self.preset.activated.connect(self._on_preset_selected)
        self.pathology.activated.connect(self._on_pathology_selected)
        self.form.value_edited.connect(editor.set_value)
        self.form.reset_requested.connect(editor.reset_value)
        editor.changed.connect(self._show_state)
        text_filter.toggled.connect(self._update_preset_choices)
        self._show_state()

    def _create_layout(self) -> None:
        self.tabs.addTab(self.form, "Parameters")
        self.tabs.addTab(self.layer_table, "Layer table")
        buttons = self.reset_button, self.undo_button, self.redo_button
        corner_row = create_row_layout(*buttons, margins=(0, 0, 10, 3))
        self.tabs.setCornerWidget(create_container(corner_row))
        grid = QGridLayout()
        grid.setContentsMargins(12, 10, 10, 0)
        grid.setSpacing(6)
        grid.setColumnStretch(1, 1)
        rows = {
            "Preset": (self.preset, self.open_button, self.save_button),
            "Pathology": (self.pathology, self.new_eye_button, self.new_noise_button),
        }
        for row, (title, widgets) in enumerate(rows.items()):
            for column, widget in enumerate((create_label(title, "muted"), *widgets)):
                grid.addWidget(widget, row, column)
        self.setLayout(create_column_layout(grid, self.tabs))
        self.setMinimumWidth(400)

    def _update_preset_choices(self) -> None:
        """A preset that was fitted to a scan may be named after the patient."""
        files = {
            source: self._text_filter.apply(Path(source).name, f"Preset file {number}")
            for number, source in enumerate(self._preset_files, 1)
        }
        self.preset.set_choices(self._shipped_presets | files)

    def _show_state(self) -> None:
        state = self._editor.state
        if state.source not in (*self._shipped_presets, *self._preset_files):
            self._preset_files.append(state.source)
            self._update_preset_choices()
        self.preset.set_value(state.source)
        self.pathology.set_value(state.phantom.pathology)
        self.form.show_values(state.phantom, state.edits, _find_inactive_keys(state.phantom))
        self.undo_button.setEnabled(bool(self._editor.history.undo_stack))
        self.redo_button.setEnabled(bool(self._editor.history.redo_stack))
        is_modified = state != state.reset_all()
        self.reset_button.setEnabled(is_modified)
        self.save_button.setText("Save… •" if is_modified else "Save…")

    def _on_preset_selected(self) -> None:
        try:
            self._editor.open_preset(self.preset.value)
        finally:
            self._show_state()

    def _on_pathology_selected(self) -> None:
        self._editor.apply_state(self._editor.state.with_pathology(Pathology(self.pathology.value)))

    def _reset_all(self) -> None:
        self._editor.apply_state(self._editor.state.reset_all())

    def _focus_search(self) -> None:
        self.tabs.setCurrentWidget(self.form)
        self.form.search.setFocus()
        self.form.search.selectAll()

    def _browse_preset(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a preset", "", _PRESET_FILTER)[0]:
            self._editor.open_preset(path)

    def _save_preset(self) -> None:
        state = self._editor.state
        suggestion = state.source
        if state.source in self._shipped_presets or Path(state.source).name == LAST_USED_FILE:
            suggestion = f"my-{state.preset_name}.toml"
        suggestion = self._text_filter.apply(suggestion, "my-preset.toml")
        if path := ask_save_path(self, "Save the preset", suggestion, _PRESET_FILTER):
            self._editor.save_preset(path)


def _group_parameters() -> dict[str, list[Parameter]]:
    """Group the form's parameters by title: the general groups, the seeds, then the tissues."""
    groups = defaultdict(list)
    for parameter in sorted(PARAMETERS.values(), key=lambda p: (len(p.groups) > 1, not p.groups)):
        if parameter.key != "pathology":
            groups[format_group_title(parameter)].append(parameter)
    return groups


def _find_inactive_keys(phantom: PhantomParameters) -> list[str]:
    """Return the keys that have no effect on the image of `phantom`."""
    keys = [] if phantom.display.curve == DisplayTransform.LOG else ["display.range_db"]
    if phantom.pathology == Pathology.NORMAL:
        keys += [key for key in PARAMETERS if key.startswith("lesion.")]
    return keys
