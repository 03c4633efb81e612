"""A form generated from declared parameters. It shows values and emits validated edits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QCheckBox, QLabel, QLineEdit, QScrollArea, QWidget

from octviewer.core.errors import InputError
from octviewer.core.parameters import Parameter
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_container,
    create_icon_button,
    create_row_layout,
    load_icon,
)
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.parameter_slider import (
    Slider,
    get_slider_maximum,
    position_to_value,
    value_to_position,
)
from octviewer.gui.widgets.text import create_label, escape_tooltip

DISPLAY_PRECISION = 5
"""Significant digits of a float on screen."""
_TITLE_WIDTH = 116
_MAX_EXPANDED_MATCHES = 40
"""A search with more matches lists their groups collapsed."""


def format_tooltip(parameter: Parameter) -> str:
    usage = f"{parameter.key}: {parameter.allowed_values}".removesuffix(": ")
    return escape_tooltip(f"{parameter.description}\n{usage}".strip())


class NoWheelComboBox(ValueComboBox[str]):
    """Ignores the wheel, so that scrolling a form changes no value."""

    def __init__(self, name: str, choices: Mapping[str, str]) -> None:
        super().__init__(name, choices)
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class IntegerEdit(QLineEdit):
    """Reports an out-of-range value, where a QSpinBox would silently drop the last digit."""

    def __init__(self, name: str, value: int, minimum: int, maximum: int) -> None:
        super().__init__(str(value), alignment=Qt.AlignmentFlag.AlignRight)
        type_info = msgspec.inspect.IntType(ge=minimum, le=maximum)
        self._parameter = Parameter(key=name, type_info=type_info)
        self.setAccessibleName(name)
        self.setToolTip(self._parameter.allowed_values)
        self.setFixedWidth(24 + 8 * len(str(maximum)))

    def get_value(self) -> int:
        """Raises InputError, naming the allowed range."""
        return self._parameter.parse_value(self.text())


class ParameterRow(QWidget):
    """One parameter's editor: a check box, a combo box, or a text field with optional slider."""

    value_edited = Signal(str, object, object)
    """Key, validated value, and the slider's gesture token or None."""
    value_rejected = Signal(str)
    reset_requested = Signal(str)

    def __init__(
        self, parameter: Parameter, group_title: str, title_width: int = _TITLE_WIDTH
    ) -> None:
        super().__init__()
        self.parameter = parameter
        self._value: Any = None
        name = f"{group_title}: {parameter.title}"
        end_labels = f"{parameter.minimum:g}", f"{parameter.maximum:g}"
        self.slider = Slider(name, get_slider_maximum(parameter), end_labels)
        self.box = NoWheelComboBox(name, {choice: choice for choice in parameter.choices})
        self.box.setToolTip("")
        self.checkbox = QCheckBox()
        self.checkbox.setAccessibleName(name)
        self.field = QLineEdit()
        self.field.setAccessibleName(name)
        self.field.setProperty("role", "value")
        self.reset_button = create_icon_button("reset", self._request_reset, "Reset")
        self.reset_button.setFixedSize(20, 20)
        policy = self.reset_button.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.reset_button.setSizePolicy(policy)
        self.error_label = create_label("", "warning", wrap=True)
        self.error_label.hide()
        self.setToolTip(format_tooltip(parameter))
        self._create_layout(title_width)
        self.slider.valueChanged.connect(self._on_slider_moved)
        self.box.textActivated.connect(self._submit_value)
        self.checkbox.clicked.connect(self._submit_value)
        self.field.editingFinished.connect(self._on_editing_finished)

    def show_value(self, value: object, *, is_edited: bool) -> None:
        self.error_label.hide()
        self.reset_button.setVisible(is_edited)
        if value != self._value:
            self._value = value
            self._update_editors()

    def show_error(self, error: InputError) -> None:
        self.error_label.setText(str(error))
        self.error_label.show()

    def set_suggestions(self, suggestions: Sequence[str]) -> None:
        """Add a drop-down list to the text field."""
        if not self.box.isEditable():
            self._row_layout.replaceWidget(self.field, self.box)
            self.box.setLineEdit(self.field)
            self.box.setInsertPolicy(self.box.InsertPolicy.NoInsert)
        self.box.set_choices({text: text for text in suggestions})
        self._update_editors()

    def _create_layout(self, title_width: int) -> None:
        title = create_label(self.parameter.title)
        title.setFixedWidth(title_width)
        widgets: list[QWidget] = [self.field]
        if self.parameter.is_boolean:
            widgets = [self.checkbox]
        elif self.parameter.choices:
            widgets = [self.box]
        elif self.slider.maximum():
            widgets = [self.slider, self.field]
            self.field.setFixedWidth(58)
            self.field.setAlignment(Qt.AlignmentFlag.AlignRight)
        if "unit" in self.parameter.extra:
            unit = create_label(self.parameter.unit, "muted")
            unit.setFixedWidth(42)
            widgets.append(unit)
        self._row_layout = create_row_layout(title, *widgets, self.reset_button, stretch=widgets[0])
        margin = 0 if self.slider.maximum() else 2
        rows = self._row_layout, self.error_label
        self.setLayout(create_column_layout(*rows, spacing=0, margins=(6, margin, 0, margin)))

    def _update_editors(self) -> None:
        text = self.parameter.format_value(self._value, DISPLAY_PRECISION)
        self.box.setCurrentIndex(self.box.findText(text))
        self.checkbox.setChecked(self._value is True)
        self.field.setText(text)
        self.field.setCursorPosition(0)
        if self.slider.maximum() and self._value != self._get_slider_value():
            self.slider.set_position_silently(value_to_position(self.parameter, self._value))

    def _get_slider_value(self) -> float:
        return position_to_value(self.parameter, self.slider.value())

    def _request_reset(self) -> None:
        self.reset_requested.emit(self.parameter.key)

    def _on_slider_moved(self) -> None:
        self._submit_value(self._get_slider_value(), self.slider.gesture)

    def _on_editing_finished(self) -> None:
        if not self.field.isModified():
            return
        text = self.field.text()
        self._update_editors()  # restores the last valid value and clears the modified flag
        try:
            self._submit_value(text)
        except InputError as error:
            self.field.selectAll()
            self.show_error(error)
            self.value_rejected.emit(str(error))
        else:
            self.field.clearFocus()  # or the field would receive the next Ctrl+Z

    def _submit_value(self, value: object, gesture: object = None) -> None:
        self._value = self.parameter.parse_value(value)
        self._update_editors()
        self.value_edited.emit(self.parameter.key, self._value, gesture)


class _Group(QWidget):
    def __init__(
        self, title: str, parameters: Sequence[Parameter], on_toggle: Callable[[], None]
    ) -> None:
        super().__init__()
        self.title = title
        self.parameters = parameters
        self.matches = parameters
        self.is_expanded = False
        self.header = create_button(title, on_toggle, role="fold")
        self.column = create_column_layout(self.header, spacing=0)
        self.setLayout(self.column)

    def filter_parameters(self, terms: list[str]) -> None:
        """Set `matches` to the parameters whose key, titles or description contain every term."""
        self.matches = []
        for parameter in self.parameters:
            text = f"{parameter.key} {self.title} {parameter.title} {parameter.description}"
            if all(term in text.casefold() for term in terms):
                self.matches.append(parameter)


class ParameterForm(QWidget):
    """Parameters in collapsible groups, under a search field. Rows are created when first shown.

    The owner applies `value_edited` and `reset_requested`, and then calls `show_values`.
    """

    value_edited = Signal(str, object, object)
    value_rejected = Signal(str)
    reset_requested = Signal(str)

    def __init__(
        self,
        groups: Mapping[str, Sequence[Parameter]],
        *,
        expanded: Collection[str] = (),
        title_width: int = _TITLE_WIDTH,
    ) -> None:
        super().__init__()
        self._expanded_titles = set(expanded)
        self._title_width = title_width
        self._settings: msgspec.Struct | None = None
        self._edited_keys: Collection[str] = ()
        self._disabled_keys: Collection[str] = ()
        self._suggestions: dict[str, Sequence[str]] = {}
        self.search = QLineEdit(placeholderText="Search parameters", clearButtonEnabled=True)
        self.search.setAccessibleName("Search parameters")
        self.search.textChanged.connect(self._apply_search)
        self.area = QScrollArea(widgetResizable=True)
        self.area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.area.verticalScrollBar().rangeChanged.connect(self._scroll_to_error)
        search_row = create_row_layout(self.search, margins=(10, 0, 10, 0))
        self.setLayout(create_column_layout(search_row, self.area, margins=(0, 8, 0, 0)))
        self.set_groups(groups)

    def set_groups(self, groups: Mapping[str, Sequence[Parameter]]) -> None:
        """Replace all rows with those of `groups`, which maps titles to parameters."""
        self._settings = None
        self.rows: dict[str, ParameterRow] = {}
        self.groups: dict[str, _Group] = {}
        self._headings: dict[str, QLabel] = {}
        column = create_column_layout(spacing=0, margins=(10, 0, 4, 0))
        content = create_container(column)
        for title, parameters in groups.items():
            for section in {*parameters[0].groups[:-1]} - self._headings.keys():
                self._headings[section] = create_label(section.upper(), "section")
                self._headings[section].setContentsMargins(4, 14, 0, 4)
                column.addWidget(self._headings[section])
            self.groups[title] = _Group(title, parameters, partial(self._toggle_group, title))
            column.addWidget(self.groups[title])
        self._no_match_label = create_label("No matching parameter.", "muted")
        column.addWidget(self._no_match_label)
        column.addStretch(1)
        if previous_content := self.area.takeWidget():
            previous_content.deleteLater()  # one of its rows may be emitting a signal
        self.area.setWidget(content)
        self._apply_search()

    def show_values(
        self,
        settings: msgspec.Struct,
        edited_keys: Collection[str] = (),
        disabled_keys: Collection[str] = (),
    ) -> None:
        self._settings = settings
        self._edited_keys = edited_keys
        self._disabled_keys = disabled_keys
        for row in self.rows.values():
            self._update_row(row)
        for title, group in self.groups.items():
            count = sum(parameter.key in edited_keys for parameter in group.parameters)
            group.header.setText(f"{title}  ·  {count} edited" if count else title)

    def set_suggestions(self, key: str, suggestions: Sequence[str]) -> None:
        """Offer `suggestions` in a drop-down list in the text field of `key`."""
        self._suggestions[key] = suggestions
        if key in self.rows:
            self.rows[key].set_suggestions(suggestions)

    def _update_row(self, row: ParameterRow) -> None:
        if self._settings is not None:
            key = row.parameter.key
            value = row.parameter.get_value(self._settings)
            row.show_value(value, is_edited=key in self._edited_keys)
            row.setEnabled(key not in self._disabled_keys)

    def _create_row(self, group: _Group, index: int) -> None:
        parameter = group.parameters[index]
        row = ParameterRow(parameter, group.title, self._title_width)
        row.value_edited.connect(self.value_edited)
        row.value_rejected.connect(self.value_rejected)
        row.reset_requested.connect(self.reset_requested)
        rows_above = sum(other.key in self.rows for other in group.parameters[:index])
        group.column.insertWidget(1 + rows_above, row)
        self.rows[parameter.key] = row
        if parameter.key in self._suggestions:
            row.set_suggestions(self._suggestions[parameter.key])
        self._update_row(row)

    def _show_group(self, group: _Group, *, is_expanded: bool) -> None:
        group.is_expanded = is_expanded
        group.header.setIcon(load_icon("unfolded" if is_expanded else "folded"))
        group.column.setContentsMargins(0, 0, 0, 6 if is_expanded else 0)
        group.setHidden(not group.matches)
        for index, parameter in enumerate(group.parameters):
            is_visible = is_expanded and parameter in group.matches
            if is_visible and parameter.key not in self.rows:
                self._create_row(group, index)
            if parameter.key in self.rows:
                self.rows[parameter.key].setVisible(is_visible)

    def _toggle_group(self, title: str) -> None:
        group = self.groups[title]
        self._show_group(group, is_expanded=not group.is_expanded)
        if group.is_expanded:
            self._expanded_titles.add(title)
        else:
            self._expanded_titles.discard(title)

    def _apply_search(self) -> None:
        terms = self.search.text().casefold().split()
        matches: list[Parameter] = []
        for group in self.groups.values():
            group.filter_parameters(terms)
            matches += group.matches
        for title, group in self.groups.items():
            has_few_matches = len(matches) <= _MAX_EXPANDED_MATCHES
            is_expanded = has_few_matches if terms else title in self._expanded_titles
            self._show_group(group, is_expanded=is_expanded)
        for section, heading in self._headings.items():
            heading.setVisible(any(section in parameter.groups for parameter in matches))
        self._no_match_label.setVisible(not matches)

    def _scroll_to_error(self) -> None:
        """An error under the last visible row would otherwise be outside the viewport."""
        for row in self.rows.values():
            if row.error_label.isVisible():
                self.area.ensureWidgetVisible(row, 0, 30)
