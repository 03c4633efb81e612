"""Input controls: a typed combo box, a pixel spacing field and menu actions."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QAction, QKeySequence, QValidator
from PySide6.QtWidgets import QComboBox, QDoubleSpinBox, QMenu


class ValueComboBox[Value](QComboBox):
    """Maps items to Python values, since Qt's item data converts a StrEnum to a str."""

    def __init__(self, name: str, choices: Mapping[Value, str]) -> None:
        super().__init__()
        self._values: list[Value] = []
        self.setToolTip(name)
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the focus in the worklist
        self.setMaxVisibleItems(20)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.set_choices(choices)

    @property
    def value(self) -> Value:
        return self._values[self.currentIndex()]

    def set_value(self, value: Value) -> None:
        if value in self._values:
            self.setCurrentIndex(self._values.index(value))

    def set_choices(self, choices: Mapping[Value, str]) -> None:
        """Replace the items without emitting a signal. The value is kept if `choices` has it."""
        previous_values = self._values[self.currentIndex() :][:1]
        with QSignalBlocker(self):
            self.clear()
            self._values = list(choices)
            self.addItems(list(choices.values()))
            if previous_values:
                self.set_value(previous_values[0])


class SpacingSpinBox(QDoubleSpinBox):
    """A length in µm. An unknown length is displayed as blank and stored as 0."""

    _minimum_um = 0.0

    def __init__(self, minimum: float, maximum: float, placeholder: str = "") -> None:
        super().__init__(minimum=0, maximum=maximum, singleStep=0.5, decimals=3)
        self._minimum_um = minimum
        self.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.lineEdit().setPlaceholderText(placeholder or f"{minimum:g} to {maximum:g} µm")

    @property
    def value_um(self) -> float | None:
        return self.value() if self.value() >= self._minimum_um else None

    def textFromValue(self, value: float) -> str:
        return f"{value:g} µm" if value and value >= self._minimum_um else ""

    def valueFromText(self, text: str) -> float:
        return float(text.rstrip("µμum ").replace(",", ".").strip() or 0)

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        with suppress(ValueError):
            value = self.valueFromText(text)
            if value == 0 or self._minimum_um <= value <= self.maximum():
                return QValidator.State.Acceptable, text, position
        return QValidator.State.Intermediate, text, position


def add_menu_action(menu: QMenu, text: str, slot: Callable[[], object], *shortcuts: str) -> QAction:
    action = menu.addAction(text)
    action.setShortcuts([QKeySequence(shortcut) for shortcut in shortcuts])
    action.triggered.connect(lambda: slot())  # without Qt's `checked` argument
    return action
