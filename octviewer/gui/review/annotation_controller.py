"""The window's annotations: changed in memory at once, and written on a background thread."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from PySide6.QtCore import QObject, Signal

from octviewer.core.errors import InputError
from octviewer.gui.workers import QueuedTaskRunner
from octviewer.presentation.worklist import WorklistItem
from octviewer.storage.annotation_index import AnnotationIndex, Change
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.annotations import Annotations, Mark, Review, Setting
from octviewer.storage.identity import VolumeIdentity

type MarksByBScan = Mapping[int, Sequence[Mark]]


class AnnotationController(QObject):
    """Call it from the UI thread only."""

    changed = Signal(object)
    """Carries the `VolumeIdentity`, or None if any volume's annotations may have changed."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.store = AnnotationStore()
        self.index = AnnotationIndex()
        self.history = UndoHistory(self)
        self._change_count = 0
        self._load_error = ""
        self._runner = QueuedTaskRunner(self)
        self._runner.failed.connect(self._on_write_failed)

    def reload(self) -> None:
        """Reads the store again, since another process may have changed it."""
        self._runner.submit(self._load, on_result=partial(self._on_loaded, self._change_count))

    def save(
        self, identity: VolumeIdentity, value: Setting | Mark, saved_at: float | None = None
    ) -> None:
        self._write(self.index.save(identity, value, saved_at))

    def delete_setting(self, identity: VolumeIdentity, kind: type[Setting]) -> None:
        self._write(self.index.delete_setting(identity, kind))

    def set_marks(self, identity: VolumeIdentity, marks_by_bscan: MarksByBScan) -> None:
        self._write(self.index.set_marks(identity, marks_by_bscan))

    def _write(self, change: Change) -> None:
        if change.deleted or change.inserted:
            self._change_count += 1
            self._runner.submit(partial(self.store.apply, change))
            self.changed.emit(change.identity)

    def _load(self) -> AnnotationIndex | InputError:
        try:
            return self.store.load()
        except InputError as error:
            return error

    def _on_loaded(self, change_count: int, result: AnnotationIndex | InputError) -> None:
        if change_count != self._change_count:  # `result` lacks the changes made since
            self.reload()
            return
        previous_error = self._load_error
        self._load_error = str(result) if isinstance(result, InputError) else ""
        self.index = AnnotationIndex() if isinstance(result, InputError) else result
        self.changed.emit(None)
        if isinstance(result, InputError) and self._load_error != previous_error:
            raise result

    def _on_write_failed(self, error: Exception) -> None:
        self.reload()  # reverts the unsaved change on screen
        raise error


class _ReviewStep(NamedTuple):
    item: WorklistItem
    identity: VolumeIdentity
    previous: Annotations


class _MarkStep(NamedTuple):
    identity: VolumeIdentity
    bscan_index: int
    """The B-scan that was displayed."""
    marks_by_bscan: MarksByBScan


class UndoHistory:
    """Reviews and changes of marks, in one order. Only the displayed volume's marks are undone."""

    def __init__(self, controller: AnnotationController) -> None:
        self._controller = controller
        self._steps: list[_ReviewStep | _MarkStep] = []
        self._undone_steps: list[_MarkStep] = []

    def save_review(
        self, item: WorklistItem, identity: VolumeIdentity, review: Review | None
    ) -> None:
        """A `review` of None withdraws the current one."""
        self._steps.append(_ReviewStep(item, identity, self._controller.index.get(identity)))
        self._set_review(identity, review)

    def undo_review(self, displayed: VolumeIdentity | None) -> WorklistItem | None:
        """Restores the previous review and returns its item.

        Returns None if there is none, or if the marks of `displayed` have changed since.
        """
        for index, step in reversed(list(enumerate(self._steps))):
            if isinstance(step, _ReviewStep):
                del self._steps[index]
                self._set_review(step.identity, step.previous.review, step.previous.reviewed_at)
                return step.item
            if step.identity == displayed:
                break
        return None

    def set_marks(
        self, identity: VolumeIdentity, marks_by_bscan: MarksByBScan, bscan_index: int
    ) -> None:
        step = _MarkStep(identity, bscan_index, marks_by_bscan)
        self._undone_steps = [other for other in self._undone_steps if other.identity != identity]
        self._apply_step(step, self._steps)

    def undo_marks(self, identity: VolumeIdentity, bscan_index: int) -> int:
        """Returns the B-scan to display. Without a step, removes `bscan_index`'s latest mark."""
        if (index := _find_mark_step(self._steps, identity)) is not None:
            step = cast(_MarkStep, self._steps.pop(index))
        else:  # the mark is from an earlier session
            marks = self._controller.index.get(identity).get_marks(bscan_index)
            step = _MarkStep(identity, bscan_index, {bscan_index: marks[:-1]})
        self._apply_step(step, self._undone_steps)
        return step.bscan_index

    def redo_marks(self, identity: VolumeIdentity) -> int | None:
        """Returns the B-scan to display, or None if there is nothing to redo."""
        if (index := _find_mark_step(self._undone_steps, identity)) is None:
            return None
        step = self._undone_steps.pop(index)
        self._apply_step(step, self._steps)
        return step.bscan_index

    def can_undo_marks(self, identity: VolumeIdentity | None) -> bool:
        return _find_mark_step(self._steps, identity) is not None

    def can_redo_marks(self, identity: VolumeIdentity | None) -> bool:
        return _find_mark_step(self._undone_steps, identity) is not None

    def clear(self) -> None:
        self._steps.clear()
        self._undone_steps.clear()

    def _apply_step(self, step: _MarkStep, inverse_steps: list[Any]) -> None:
        """Appends the inverse of `step` to `inverse_steps`, unless it changes nothing."""
        annotations = self._controller.index.get(step.identity)
        previous = {index: annotations.get_marks(index) for index in step.marks_by_bscan}
        if previous != step.marks_by_bscan:
            inverse_steps.append(step._replace(marks_by_bscan=previous))
            self._controller.set_marks(step.identity, step.marks_by_bscan)

    def _set_review(
        self, identity: VolumeIdentity, review: Review | None, saved_at: float | None = None
    ) -> None:
        if review:
            self._controller.save(identity, review, saved_at)
        else:
            self._controller.delete_setting(identity, Review)


def _find_mark_step(steps: Sequence[object], identity: VolumeIdentity | None) -> int | None:
    """Returns the index of the latest step that changed the marks of `identity`."""
    for index, step in reversed(list(enumerate(steps))):
        if isinstance(step, _MarkStep) and step.identity == identity:
            return index
    return None
