"""The displayed volume: its identity, its annotations and its measurements."""

from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QObject, Signal

from octviewer.analysis.annotated_measurements import (
    apply_entered_spacing,
    measure_with_annotations,
)
from octviewer.analysis.volume import VolumeAnalysis
from octviewer.classification.results import BScanId, BScanResult
from octviewer.gui.review.annotation_controller import MarksByBScan
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.workers import LatestTaskRunner
from octviewer.measurement.measurements import Measurements
from octviewer.presentation.deidentification import PrivacyFilter
from octviewer.presentation.en_face import EnFaceImage, EnFaceKind, render_en_face
from octviewer.presentation.measurement_text import format_findings
from octviewer.presentation.worklist import WorklistItem, invalidate_review
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Volume
from octviewer.segmentation.edits import apply_edits
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import NO_ANNOTATIONS, Annotations, Setting
from octviewer.storage.identity import VolumeIdentity


@dataclass(frozen=True, eq=False)
class VolumeState:
    """One object, so that its fields always come from the same analysis."""

    analysis: VolumeAnalysis
    measurements: Measurements
    en_face_kind: EnFaceKind
    en_face_image: EnFaceImage | None
    segmentations: list[BScanSegmentation]
    """With the edits, unlike those of `analysis`."""
    findings: list[tuple[str, str]]


class VolumeController(QObject):
    """Call it from the UI thread only. Its volumes and `state` have passed the privacy filter."""

    changed = Signal()
    marks_saved = Signal()
    marks_restored = Signal(int)
    """After an undo or a redo, with the B-scan to display."""

    def __init__(self, session: ReviewSession, parent: QObject) -> None:
        super().__init__(parent)
        self.identity: VolumeIdentity | None = None
        """That of the results on screen, so a review covers the prediction that the user saw."""
        self.annotations = NO_ANNOTATIONS
        self.state: VolumeState | None = None
        self.en_face_kind = EnFaceKind.THICKNESS
        self.source_volume: Volume | None = None
        """Without the entered geometry."""
        self._session = session
        self._annotation_controller = session.annotation_controller
        self._history = session.annotation_controller.history
        self._item: WorklistItem | None = None
        self._item_identity: VolumeIdentity | None = None
        self._analysis: VolumeAnalysis | None = None
        self._identity_runner = LatestTaskRunner(self)
        self._measurement_runner = LatestTaskRunner(self)
        self._analysis_runner = session.create_volume_runner(self)
        self._analysis_runner.analysis_updated.connect(self._on_analysis_updated)
        self._analysis_runner.result_ready.connect(self.changed)
        self._annotation_controller.changed.connect(self._on_annotations_changed)
        session.changed.connect(self._on_worklist_changed)
        session.model_changed.connect(self._start_analysis)

    @property
    def volume(self) -> Volume | None:
        return self.source_volume and apply_entered_spacing(self.source_volume, self.annotations)

    @property
    def is_busy(self) -> bool:
        return self._analysis_runner.is_busy

    @property
    def privacy_filter(self) -> PrivacyFilter:
        return self._session.privacy_filter

    @property
    def is_deidentified(self) -> bool:
        return self._session.is_deidentified

    @property
    def can_undo_marks(self) -> bool:
        return self._history.can_undo_marks(self.identity)

    @property
    def can_redo_marks(self) -> bool:
        return self._history.can_redo_marks(self.identity)

    def set_volume(self, result: BScanResult | None, item: WorklistItem | None) -> None:
        """`result` is the displayed B-scan of `item`, from a scene.

        Pass None when the privacy filter changes, to discard the state.
        """
        had_volume = self.source_volume is not None
        self.source_volume = result.volume if result else None
        if item is not self._item or had_volume != (self.source_volume is not None):
            self._item = item
            self._reset()

    def set_en_face_kind(self, kind: EnFaceKind) -> None:
        self.en_face_kind = kind
        self._start_measurement()

    def save_annotation(self, value: Setting) -> None:
        if self.identity:
            self._annotation_controller.save(self.identity, value)

    def delete_setting(self, kind: type[Setting]) -> None:
        if self.identity:
            self._annotation_controller.delete_setting(self.identity, kind)

    def set_marks(self, marks_by_bscan: MarksByBScan, displayed_index: int) -> None:
        """Replaces the calipers and edits of each B-scan in `marks_by_bscan`, as one undo step."""
        if self.identity:
            self._history.set_marks(self.identity, marks_by_bscan, displayed_index)
            self.marks_saved.emit()

    def undo_marks(self, displayed_index: int) -> None:
        if self.identity:
            self.marks_restored.emit(self._history.undo_marks(self.identity, displayed_index))

    def redo_marks(self) -> None:
        if self.identity and (index := self._history.redo_marks(self.identity)) is not None:
            self.marks_restored.emit(index)

    def _get_annotations(self) -> Annotations:
        annotations = self._annotation_controller.index.get(self.identity)
        if self._item is None:
            return annotations
        return invalidate_review(annotations, self._item.prediction, self._session.worklist.labels)

    def _reset(self) -> None:
        self._identity_runner.cancel()
        self.identity = self._item_identity = self._item.identity if self._item else None
        self.annotations = self._get_annotations()
        if self._item and self.source_volume and self.identity is None:
            # Annotating does not have to wait for the predictions.
            task = partial(_read_identity, self._item.bscan_id)
            self._identity_runner.submit(task, on_result=self._set_identity)
        self._start_analysis()

    def _on_worklist_changed(self) -> None:
        if self._item is None:
            return
        if self._item.identity == self._item_identity:
            self._on_annotations_changed()  # newly found fluid can invalidate the review
            return
        self._item_identity = self._item.identity
        if self._item_identity is None:  # the file was replaced, or the model has changed
            self._reset()
        else:
            self._identity_runner.cancel()
            self._set_identity(self._item_identity)

    def _set_identity(self, identity: VolumeIdentity | None) -> None:
        self.identity = identity
        self._on_annotations_changed()
        results = self._analysis.results if self._analysis else []
        if results and VolumeIdentity.from_results(results) != identity:  # the files have changed
            self._start_analysis()
        self.changed.emit()

    def _on_annotations_changed(self) -> None:
        previous = self.annotations
        self.annotations = self._get_annotations()
        if previous.geometry != self.annotations.geometry:
            self._start_analysis()  # the correction by neighboring B-scans depends on it
        elif previous != self.annotations:
            if _get_measurement_inputs(previous) != _get_measurement_inputs(self.annotations):
                self._start_measurement()
            self.changed.emit()

    def _start_analysis(self) -> None:
        self._analysis_runner.cancel()
        self._measurement_runner.cancel()
        self._analysis = None
        self.state = None
        if self._item and self.source_volume:
            self._analysis_runner.submit_volume(self._item.bscan_id, self.annotations.geometry)
        self.changed.emit()

    def _on_analysis_updated(self, analysis: VolumeAnalysis) -> None:
        self._analysis = analysis
        self._start_measurement()

    def _start_measurement(self) -> None:
        analysis = self._analysis
        volume = self.source_volume
        if not (analysis and volume and analysis.volume.bscan_count == volume.bscan_count):
            return
        annotations = self.annotations
        kind = self.en_face_kind
        privacy_filter = self._session.privacy_filter

        def compute_state() -> VolumeState:
            decoded = replace(volume, read_bscan=analysis.volume.read_bscan)
            measurements = measure_with_annotations(replace(analysis, volume=decoded), annotations)
            image = render_en_face(kind, analysis.en_face, measurements)
            segmentations = apply_edits(analysis.segmentations, annotations.get_edits())
            findings = format_findings(measurements)
            return VolumeState(
                privacy_filter(analysis), measurements, kind, image, segmentations, findings
            )

        self._measurement_runner.submit(compute_state, on_result=self._on_measured)

    def _on_measured(self, state: VolumeState) -> None:
        self.state = state
        self.changed.emit()


def _read_identity(bscan_id: BScanId) -> VolumeIdentity | None:
    try:
        return VolumeIdentity.from_volume(open_volume(*bscan_id))
    except ScanError:
        return None


def _get_measurement_inputs(annotations: Annotations) -> object:
    return annotations.grid_offset, annotations.get_edits()
