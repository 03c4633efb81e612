"""The workspaces and the tabs that switch them. Each is built when it is first shown."""

from collections.abc import Callable

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget


class WorkspaceStack(QStackedWidget):
    switched = Signal(str)

    def __init__(self, builders: dict[str, Callable[[], QWidget]]) -> None:
        super().__init__()
        self._builders = builders
        self.instances: dict[str, QWidget] = {}
        self.tabs = QTabBar(drawBase=False, usesScrollButtons=False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for index, name in enumerate(builders):
            keys = QKeySequence(f"Ctrl+{index + 1}")
            self.tabs.addTab(name)
            self.tabs.setTabToolTip(index, keys.toString(QKeySequence.SequenceFormat.NativeText))
            QShortcut(keys, self, lambda name=name: self.switch_to(name))
        self.tabs.currentChanged.connect(self._on_tab_changed)
        self._on_tab_changed(0)

    def switch_to(self, name: str) -> QWidget:
        self.tabs.setCurrentIndex(list(self._builders).index(name))
        return self.instances[name]

    def _on_tab_changed(self, index: int) -> None:
        name = self.tabs.tabText(index)
        if name not in self.instances:
            self.instances[name] = self._builders[name]()
            self.addWidget(self.instances[name])
        self.setCurrentWidget(self.instances[name])
        self.switched.emit(name)
