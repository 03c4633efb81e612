"""The controller that owns the workspace's state. Widgets show that state and send edits here."""

import random
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from octviewer.core.errors import InputError
from octviewer.core.files import get_data_directory
from octviewer.core.resources import list_shipped
from octviewer.gui.phantom.state import PhantomState, UndoHistory
from octviewer.phantom.parameters import MAX_SEED, Pathology, PhantomParameters, replace_parameters
from octviewer.phantom.presets import DEFAULT_PRESET, load_preset, save_preset

LAST_USED_FILE = "last-used.toml"
_INITIAL_PATHOLOGY = Pathology.DME
"""With NORMAL, the first launch would show disabled lesion sliders and no heatmap."""


class PhantomEditor(QObject):
    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        preset = replace_parameters(load_preset(), {"pathology": _INITIAL_PATHOLOGY})
        self._last_used_path = get_data_directory() / LAST_USED_FILE
        source = DEFAULT_PRESET
        with suppress(InputError, OSError):
            preset = load_preset(self._last_used_path)
            source = str(self._last_used_path)
        self.history = UndoHistory(PhantomState(source, preset, preset))
        self._initial_phantom = preset

    @property
    def state(self) -> PhantomState:
        return self.history.current

    @property
    def phantom(self) -> PhantomParameters:
        return self.state.phantom

    def apply_state(self, state: PhantomState, gesture: object = None) -> None:
        self.history.record(state, gesture)
        self.changed.emit()

    def set_value(self, key: str, value: object, gesture: object = None) -> None:
        self.apply_state(self.state.with_edits({key: value}), gesture)

    def reset_value(self, key: str) -> None:
        self.apply_state(self.state.without_edit(key))

    def open_preset(self, source: str) -> None:
        """A shipped preset keeps the current pathology. A preset file sets every value."""
        preset = load_preset(source)
        state = PhantomState(source, preset, preset)
        is_shipped = source in list_shipped("preset")
        self.apply_state(state.with_pathology(self.phantom.pathology) if is_shipped else state)

    def save_preset(self, path: Path) -> None:
        save_preset(self.phantom, path)
        self.apply_state(PhantomState(str(path), self.phantom, self.phantom))

    def save_last_used(self) -> None:
        """Save the parameters for the next launch, if they have changed."""
        if self.phantom != self._initial_phantom:
            self._last_used_path.parent.mkdir(parents=True, exist_ok=True)
            save_preset(self.phantom, self._last_used_path)

    def resample_eye(self) -> None:
        self.apply_state(self.state.with_eye(random.randrange(1_000_000)))

    def resample_noise(self) -> None:
        self.set_value("take", (self.phantom.take + 1) % MAX_SEED)

    def undo(self) -> None:
        self.history.undo()
        self.changed.emit()

    def redo(self) -> None:
        self.history.redo()
        self.changed.emit()

    def rollback(self, gesture: object) -> None:
        self.history.rollback(gesture)
        self.changed.emit()
