"""Selecting a recipe and overriding its parameters."""

from pathlib import Path

import msgspec
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QSizePolicy, QWidget

from octviewer.classification.bundle import DEFAULT_MODEL
from octviewer.core.errors import InputError
from octviewer.core.parameters import Parameter
from octviewer.core.resources import list_shipped
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_row_layout,
)
from octviewer.gui.widgets.parameter_form import NoWheelComboBox, ParameterForm
from octviewer.gui.widgets.text import TextFilter, create_label
from trainer.recipe import Recipe
from trainer.recipe_files import RECIPE_SCHEMAS, AnyRecipe, get_recipe_task, load_any_recipe

_BASIC_GROUP = "Basic"
_BASIC_KEYS = "name", "epochs", "steps", "batch_size", "learning_rate", "start_from", "teacher"
_BUNDLE_KEYS = "start_from", "teacher"
_NUMERIC_TYPES = msgspec.inspect.IntType, msgspec.inspect.FloatType, msgspec.inspect.BoolType


class RecipeForm(QWidget):
    """`recipe` is the last valid recipe. `error` is set while the edits make it invalid."""

    changed = Signal()

    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.recipe: AnyRecipe = Recipe()
        self.error = ""
        self._text_filter = text_filter
        self._edits: dict[str, object] = {}
        self._files: list[Path] = []
        self._bundles: dict[str, list[str]] = {}
        self.source_box = NoWheelComboBox("Recipe", {})
        self.parameter_form = ParameterForm({}, expanded=[_BASIC_GROUP], title_width=132)
        self.parameter_form.setMinimumHeight(220)
        # Otherwise its preferred height makes the enclosing form scroll as well.
        self.parameter_form.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        browse_button = create_button("File…", self._browse_recipe)
        source_row = create_row_layout(self.source_box, browse_button, stretch=self.source_box)
        rows = create_label("RECIPE", "section"), source_row, self.parameter_form
        self.setLayout(create_column_layout(*rows, stretch=self.parameter_form))
        self._populate_sources()
        self.source_box.set_value(DEFAULT_MODEL)

        self.source_box.currentIndexChanged.connect(self._load_source)
        self.parameter_form.value_edited.connect(self._on_value_edited)
        self.parameter_form.value_rejected.connect(self._on_value_rejected)
        self.parameter_form.reset_requested.connect(self._on_reset_requested)
        text_filter.toggled.connect(self._populate_sources)
        text_filter.toggled.connect(self._populate_parameters)
        self._load_source()

    def open_file(self, path: Path) -> None:
        load_any_recipe(str(path))  # raises before an invalid file is listed
        self._files.append(path)
        self._populate_sources()
        self.source_box.set_value(str(path))
        self._load_source()

    def set_bundles(self, bundles: dict[str, list[str]]) -> None:
        """The suggestions for the starting model and the teacher, by task."""
        if bundles != self._bundles:
            self._bundles = bundles
            self._suggest_bundles()

    def _suggest_bundles(self) -> None:
        bundles = self._bundles.get(get_recipe_task(self.recipe), [])
        for key in _BUNDLE_KEYS:
            self.parameter_form.set_suggestions(key, ["", *bundles])

    def _populate_sources(self) -> None:
        sources = {name: name for name in list_shipped("recipe")}
        for number, path in enumerate(self._files, 1):
            sources[str(path)] = self._text_filter.apply(path.name, f"Recipe file {number}")
        self.source_box.set_choices(sources)

    def _load_source(self) -> None:
        self.recipe = load_any_recipe(self.source_box.value)
        self._edits = {}
        self._suggest_bundles()
        self._populate_parameters()
        self._apply_edits()

    def _populate_parameters(self) -> None:
        groups: dict[str, list[Parameter]] = {_BASIC_GROUP: []}
        for parameter in RECIPE_SCHEMAS[type(self.recipe)].list_active(self.recipe):
            is_free_text = not (
                parameter.choices or isinstance(parameter.type_info, _NUMERIC_TYPES)
            )
            if _is_editable(parameter) and not (is_free_text and self._text_filter.is_enabled):
                title = _BASIC_GROUP if parameter.key in _BASIC_KEYS else "Training"
                groups.setdefault(next(iter(parameter.groups), title), []).append(parameter)
        self.parameter_form.set_groups(groups)
        self._show_values()

    def _show_values(self) -> None:
        self.parameter_form.show_values(self.recipe, self._edits.keys())

    def _apply_edits(self) -> None:
        schema = RECIPE_SCHEMAS[type(self.recipe)]
        overrides = [
            f"{key}={schema[key].format_value(value)}" for key, value in self._edits.items()
        ]
        try:
            self.recipe = load_any_recipe(self.source_box.value, overrides)
        except InputError as error:
            self.error = str(error)  # The edits stay visible: a second edit may resolve it.
        else:
            self.error = ""
            self._show_values()
        self.changed.emit()

    def _on_value_edited(self, key: str, value: object) -> None:
        self._edits[key] = value
        self._apply_edits()

    def _on_value_rejected(self, message: str) -> None:
        self.error = message
        self.changed.emit()

    def _on_reset_requested(self, key: str) -> None:
        self._edits.pop(key, None)
        self._apply_edits()

    def _browse_recipe(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a recipe", "", "*.toml *.json")[0]:
            self.open_file(Path(path))


def _is_editable(parameter: Parameter) -> bool:
    """Tables and the label definitions are edited in a recipe file."""
    is_table = isinstance(parameter.type_info, msgspec.inspect.DictType)
    return not (
        is_table
        or parameter.key in ("format_version", "task")
        or parameter.key.startswith("labels.")
    )
