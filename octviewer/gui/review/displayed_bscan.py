"""The B-scan on a canvas: its segmentation and marks, including those of a drag in progress."""

from PySide6.QtCore import QObject, Signal

from octviewer.gui.review.volume_controller import VolumeController
from octviewer.presentation.scene import Scene
from octviewer.segmentation.edits import Edit, apply_bscan_edits, apply_edit
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Mark


class DisplayedBScan(QObject):
    """Mouse tools write to it, and the canvas's layers read from it."""

    changed = Signal()
    replaced = Signal()
    """Another B-scan is displayed, so a drag or a selection must not continue."""

    def __init__(self, controller: VolumeController, parent: QObject) -> None:
        super().__init__(parent)
        self.controller = controller
        self.scene: Scene | None = None
        """None unless an image is displayed."""
        self.segmentation: BScanSegmentation | None = None
        self._draft: list[Mark] | None = None
        controller.changed.connect(self._refresh)

    @property
    def index(self) -> int:
        return self.scene.result.bscan_index if self.scene else 0

    @property
    def marks(self) -> list[Mark]:
        """Not de-identified."""
        return self._get_stored_marks() if self._draft is None else self._draft

    @property
    def edits(self) -> list[Edit]:
        return [mark for mark in self.marks if isinstance(mark, Edit)]

    @property
    def can_annotate(self) -> bool:
        return bool(self.scene and self.controller.identity)

    @property
    def can_edit(self) -> bool:
        return self.can_annotate and self._get_unedited_segmentation() is not None

    def set_scene(self, scene: Scene | None) -> None:
        previous_key = _get_bscan_key(self.scene)
        self.scene = scene if scene and scene.result.bscan else None
        if _get_bscan_key(self.scene) != previous_key:
            self._draft = None
            self.replaced.emit()
        self._refresh()

    def preview_mark(self, mark: Mark | None, replaced: Mark | None = None) -> None:
        """Show `mark` in place of `replaced` without saving it. None ends the preview."""
        self._draft = self._build_marks(mark, replaced) if mark else None
        self._refresh()

    def save_mark(self, mark: Mark | None, replaced: Mark | None = None) -> None:
        """Save `mark` in place of `replaced`. None deletes `replaced`."""
        self._draft = None
        self.controller.set_marks({self.index: self._build_marks(mark, replaced)}, self.index)
        self._refresh()

    def _get_stored_marks(self) -> list[Mark]:
        return self.controller.annotations.get_marks(self.index) if self.scene else []

    def _build_marks(self, mark: Mark | None, replaced: Mark | None) -> list[Mark]:
        marks = self._get_stored_marks()
        if replaced in marks:
            marks.remove(replaced)
        return [*marks, mark] if mark else marks

    def _get_unedited_segmentation(self) -> BScanSegmentation | None:
        """Return the volume's result, which has been corrected by the neighboring B-scans."""
        state = self.controller.state
        segmentations = state.analysis.segmentations if state else ()
        if self.scene is None or self.scene.image is None or self.index >= len(segmentations):
            return None
        segmentation = segmentations[self.index]
        return segmentation if segmentation.lesions.shape == self.scene.image.shape else None

    def _refresh(self) -> None:
        unedited = self._get_unedited_segmentation()
        edits = self.edits
        if unedited is None:  # show the B-scan's own result, unless the user has corrected it
            self.segmentation = self.scene.result.segmentation if self.scene and not edits else None
        elif self._draft and isinstance(self._draft[-1], Edit):
            self.segmentation = apply_edit(apply_bscan_edits(unedited, edits[:-1]), edits[-1])
        else:
            self.segmentation = apply_bscan_edits(unedited, edits)
        self.changed.emit()


def _get_bscan_key(scene: Scene | None) -> object:
    return scene and (scene.result.bscan_id, scene.result.digest)
