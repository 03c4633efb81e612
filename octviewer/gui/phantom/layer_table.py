"""The optical properties of the layers and materials, with a slider for the selected cell."""

from itertools import groupby

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QColor, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QTableWidget, QTableWidgetItem, QWidget

from octviewer.core.errors import InputError
from octviewer.core.parameters import Parameter
from octviewer.gui import theme
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.parameter_text import format_display_value, format_group_title
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.parameter_form import ParameterRow, format_tooltip
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import create_label
from octviewer.phantom.parameters import PARAMETERS, ParameterValue

_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_KEY_ROLE = Qt.ItemDataRole.UserRole


class LayerTableWidget(QWidget):
    def __init__(self, editor: PhantomEditor) -> None:
        super().__init__()
        self._editor = editor
        nested = (parameter for parameter in PARAMETERS.values() if len(parameter.groups) > 1)
        rows = [list(row) for _, row in groupby(nested, lambda parameter: parameter.groups)]
        headings = [f"{parameter.title}\n{parameter.unit}" for parameter in rows[0]]
        self.table = TextTable("Layers", ["", *headings])
        self.cells: dict[str, QTableWidgetItem] = {}
        self._displayed: dict[str, tuple[ParameterValue, bool]] = {}
        self._configure_table()
        self._populate_table(rows)
        self._description = create_label("", "muted", wrap=True)
        self._description.setFixedHeight(36)
        self._description.setAlignment(Qt.AlignmentFlag.AlignBottom)
        self._description.setIndent(6)
        self._row_container = QStackedWidget()
        widgets = self.table, self._description, self._row_container
        layout = create_column_layout(*widgets, stretch=self.table, spacing=2, margins=(6, 2, 4, 6))
        self.setLayout(layout)
        self.table.itemChanged.connect(self._on_item_edited)
        self.table.currentItemChanged.connect(self._on_current_item_changed)
        self.table.setCurrentCell(0, 1)
        editor.changed.connect(self._show_values)

    def showEvent(self, event: QShowEvent) -> None:
        self._show_values()

    def _configure_table(self) -> None:
        table = self.table
        table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectItems)
        trigger = QTableWidget.EditTrigger
        table.setEditTriggers(
            trigger.DoubleClicked | trigger.EditKeyPressed | trigger.AnyKeyPressed
        )
        table.verticalHeader().setMinimumSectionSize(20)
        table.verticalHeader().setDefaultSectionSize(20)
        header = table.horizontalHeader()
        header.setDefaultAlignment(_ALIGN_RIGHT)
        for column, width in {0: 84, header.count() - 2: 56, header.count() - 1: 66}.items():
            header.setSectionResizeMode(column, header.ResizeMode.Fixed)
            header.resizeSection(column, width)

    def _populate_table(self, rows: list[list[Parameter]]) -> None:
        self.table.setRowCount(len(rows))
        for row, parameters in enumerate(rows):
            items = [QTableWidgetItem() for _ in range(self.table.columnCount())]
            for column, item in enumerate(items):
                self.table.setItem(row, column, item)
                if not 1 <= column <= len(parameters):
                    item.setFlags(Qt.ItemFlag.NoItemFlags)
            name = parameters[0].key.split(".")[1]
            title = parameters[0].groups[-1]
            items[0].setText(name if name.isupper() else title)
            items[0].setToolTip(title)
            items[0].setForeground(QColor(theme.MUTED))
            for item, parameter in zip(items[1:], parameters, strict=False):
                item.setTextAlignment(_ALIGN_RIGHT)
                item.setData(_KEY_ROLE, parameter.key)
                item.setToolTip(format_tooltip(parameter))
                self.cells[parameter.key] = item

    def _on_current_item_changed(self, item: QTableWidgetItem | None) -> None:
        if item is None or not (key := item.data(_KEY_ROLE)):
            return
        if previous_row := self._row_container.currentWidget():
            self._row_container.removeWidget(previous_row)
            previous_row.deleteLater()
        parameter = PARAMETERS[key]
        group_title = format_group_title(parameter)
        self.selected_row = ParameterRow(parameter, group_title)
        self.selected_row.value_edited.connect(self._editor.set_value)
        self.selected_row.reset_requested.connect(self._editor.reset_value)
        self._row_container.addWidget(self.selected_row)
        self._description.setText(f"{group_title}. {parameter.description}.")
        self._show_values()

    def _on_item_edited(self, item: QTableWidgetItem) -> None:
        key = item.data(_KEY_ROLE)
        self._displayed.pop(key, None)
        try:
            self._editor.set_value(key, item.text())
        except InputError as error:
            self._show_values()
            self.selected_row.show_error(error)

    def _show_values(self) -> None:
        if not self.isVisible():
            return
        state = self._editor.state
        for key, item in self.cells.items():
            value = PARAMETERS[key].get_value(state.phantom)
            is_edited = key in state.edits
            if key == self.selected_row.parameter.key:
                self.selected_row.show_value(value, is_edited=is_edited)
            if self._displayed.get(key) != (value, is_edited):
                self._displayed[key] = value, is_edited
                font = self.table.font()
                font.setBold(is_edited)
                with QSignalBlocker(self.table):
                    item.setFont(font)
                    item.setText(format_display_value(key, value))
                    item.setForeground(QColor(theme.ACCENT if is_edited else theme.TEXT))
