"""The open scans, the models, and the background analysis. The only writer of the worklist."""

import gc
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from octviewer.analysis.annotated_measurements import apply_entered_spacing
from octviewer.analysis.service import AnalysisService
from octviewer.analysis.volume import VolumeAnalysis, iter_volume_analysis
from octviewer.classification.aggregation import SecondOpinion
from octviewer.classification.bundle import ClassifierBundle, load_second_opinion_bundle
from octviewer.classification.classifier import Classifier
from octviewer.classification.results import (
    BScanId,
    BScanResult,
    Status,
    get_file_layout,
    group_by_volume,
)
from octviewer.core.memory import trim_heap
from octviewer.gui.review.annotation_controller import AnnotationController
from octviewer.gui.workers import GeneratorRunner, LatestTaskRunner
from octviewer.presentation.deidentification import PrivacyFilter, deidentify, keep_identifiers
from octviewer.presentation.overlays import OverlaySettings
from octviewer.presentation.scene import Scene, SceneCache, SceneRequest
from octviewer.presentation.worklist import Worklist, iter_pending_files, iter_unsegmented_files
from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import locate_frame, open_scan
from octviewer.segmentation.bundle import SegmentationBundle, load_segmentation_bundle
from octviewer.segmentation.result import BScanSegmentation
from octviewer.segmentation.segmenter import Segmenter
from octviewer.storage.annotations import Annotations, EnteredGeometry
from octviewer.storage.prediction_cache import PredictionCache

_LARGE_WORKLIST_SIZE = 5000
_NO_GEOMETRY = EnteredGeometry()


class ReviewSession(QObject):
    """Call it from the UI thread only.

    A directory is analyzed in two passes: every prediction first, then the segmentations.
    """

    changed = Signal()
    model_changed = Signal()
    completed = Signal()
    second_opinion_completed = Signal()
    results_invalidated = Signal()
    """Other scans were opened or another model was loaded, so running analyses are obsolete."""
    scene_ready = Signal(object)
    """With the requested Scene, whose result is already in the worklist."""
    file_changed = Signal(object)
    """With the BScanId of a result that differs from the one recorded before."""
    deidentification_changed = Signal()

    def __init__(
        self,
        bundle: ClassifierBundle,
        device: str,
        parent: QObject,
        segmentation_bundle: SegmentationBundle | None = None,
    ) -> None:
        super().__init__(parent)
        self.bundle = bundle
        self.segmentation_bundle = segmentation_bundle or load_segmentation_bundle()
        self.device = device
        self.service: AnalysisService | None = None
        self.worklist = Worklist(bundle.card.labels)
        self.annotation_controller = AnnotationController(self)
        self.privacy_filter: PrivacyFilter = keep_identifiers
        self._second_service: AnalysisService | None = None
        self._is_second_opinion_enabled = False
        self._paths: list[Path] = []
        self._stacks = False
        self._is_listing_complete = True
        self._is_cancelled = False
        self._scene_cache = SceneCache()
        self._scene_request: SceneRequest | None = None

        self._model_loader = LatestTaskRunner(self)
        self._second_model_loader = LatestTaskRunner(self)
        self._heap_trimmer = LatestTaskRunner(self)
        # Separate threads, so the selected B-scan never waits for a slow overlay or a prefetch.
        self._scene_loader = LatestTaskRunner(self)
        self._overlay_loader = LatestTaskRunner(self)
        self._prefetcher = GeneratorRunner(self, interval_ms=400)
        self._listing = GeneratorRunner(self, interval_ms=40)
        self._analysis = GeneratorRunner(self, interval_ms=400)
        self._segmentation = GeneratorRunner(self, interval_ms=400)
        self._second_analysis = GeneratorRunner(self, interval_ms=400)
        self._listing.progress.connect(self._on_files_found)
        self._listing.result_ready.connect(self._on_listing_completed)
        self._analysis.progress.connect(self._record_results)
        self._analysis.result_ready.connect(self._start_segmentation)
        self._segmentation.progress.connect(self._record_results)
        self._segmentation.result_ready.connect(self._on_analysis_completed)
        self._second_analysis.progress.connect(self._record_second_opinions)
        self._second_analysis.result_ready.connect(self.second_opinion_completed)
        self.annotation_controller.changed.connect(self._record_annotations)
        self.load_model(bundle)

    @property
    def classifier(self) -> Classifier | None:
        return self.service.classifier if self.service else None

    @property
    def second_classifier(self) -> Classifier | None:
        return self._second_service.classifier if self._second_service else None

    @property
    def device_name(self) -> str:
        return self.classifier.engine.device_name if self.classifier else ""

    @property
    def fallback_reason(self) -> str:
        return self.classifier.engine.fallback_reason if self.classifier else ""

    @property
    def is_deidentified(self) -> bool:
        return self.privacy_filter is deidentify

    @property
    def is_busy(self) -> bool:
        return self._listing.is_busy or self._analysis.is_busy or self.is_segmenting

    @property
    def is_segmenting(self) -> bool:
        return self._segmentation.is_busy

    @property
    def is_incomplete(self) -> bool:
        has_pending = self.worklist.analyzed_count < self.worklist.bscan_count
        return has_pending or self.worklist.unsegmented_count > 0 or not self._is_listing_complete

    def open_paths(self, paths: list[Path], *, stacks: bool = False) -> None:
        self._paths = paths
        self._stacks = stacks
        self._is_listing_complete = not paths
        self._invalidate_results()
        self.worklist = Worklist(self.bundle.card.labels, paths)
        self.worklist.record_annotations(self.annotation_controller.index)
        self.resume()
        self.annotation_controller.reload()

    def load_model(self, bundle: ClassifierBundle) -> None:
        """The current model stays in use until this one has loaded, and if loading fails."""
        segmenter = self.service.segmenter if self.service else None
        segmenter = segmenter or Segmenter(self.segmentation_bundle, self.device)
        self._load_service(Classifier(bundle, self.device), segmenter)

    def load_segmentation_model(self, bundle: SegmentationBundle) -> None:
        """Like `load_model`. The predictions are read from the cache again."""
        classifier = self.classifier or Classifier(self.bundle, self.device)
        self._load_service(classifier, Segmenter(bundle, self.device))

    def set_second_opinion_enabled(self, enabled: bool) -> None:
        """Another shipped model analyzes the open scans after the primary model has finished."""
        self._is_second_opinion_enabled = enabled
        self._second_model_loader.cancel()
        self._second_analysis.cancel()
        self._second_service = None
        self.worklist.clear_second_opinions()
        self._load_scene()
        self.changed.emit()
        if enabled:
            primary, device = self.bundle, self.device
            self._second_model_loader.submit(
                lambda: _create_loaded_service(
                    Classifier(load_second_opinion_bundle(primary), device)
                ),
                on_result=self._on_second_model_loaded,
            )

    def set_deidentified(self, enabled: bool) -> None:
        self.privacy_filter = deidentify if enabled else keep_identifiers
        self._load_scene()
        self.deidentification_changed.emit()
        self.changed.emit()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._listing.cancel()
        self._analysis.cancel()
        self._segmentation.cancel()
        self.changed.emit()

    def resume(self) -> None:
        self._is_cancelled = False
        self._segmentation.cancel()
        if not self._is_listing_complete:
            self._listing.submit(partial(find_scans, self._paths, stacks=self._stacks))
        elif service := self.service:
            paths = iter_pending_files(list(self.worklist.items))
            self._analysis.submit(lambda _: service.analyze_files(paths, segment=False))
        self.changed.emit()

    def request_scene(
        self,
        bscan_id: BScanId,
        settings: OverlaySettings,
        geometry: EnteredGeometry = _NO_GEOMETRY,
        segmentation: BScanSegmentation | None = None,
    ) -> None:
        """Emit `scene_ready`. It is emitted again when a slow overlay has been computed, and when
        the second opinion or the privacy filter changes.
        """
        self._scene_request = SceneRequest(bscan_id, settings, geometry, segmentation)
        self._load_scene()

    def cancel_scene(self) -> None:
        self._scene_request = None
        self._load_scene()

    def prefetch_scenes(self, bscan_ids: Iterable[BScanId], settings: OverlaySettings) -> None:
        """Fill the scene cache at low priority, until the next `request_scene`."""
        if self.service:
            requests = [
                SceneRequest(
                    bscan_id, settings, self.worklist.find_item(bscan_id).annotations.geometry
                )
                for bscan_id in bscan_ids
            ]
            load = partial(self._bind_scene_cache(), priority=False)
            self._prefetcher.submit(lambda _: (load(request) for request in requests))

    def create_scene_task(
        self, bscan_id: BScanId, settings: OverlaySettings, geometry: EnteredGeometry = _NO_GEOMETRY
    ) -> Callable[[], Scene]:
        """For another view's own runner. The task applies the privacy filter."""
        load = self._bind_scene_cache()
        privacy_filter = self.privacy_filter
        return lambda: privacy_filter(load(SceneRequest(bscan_id, settings, geometry)))

    def create_volume_runner(self, parent: QObject) -> VolumeAnalysisRunner:
        """Each view of a volume has its own runner."""
        runner = VolumeAnalysisRunner(self, parent)
        runner.classified.connect(self._record_results)
        self.results_invalidated.connect(runner.cancel)
        return runner

    def _load_service(self, classifier: Classifier, segmenter: Segmenter) -> None:
        self._is_cancelled = False
        task = partial(_create_loaded_service, classifier, segmenter)
        self._model_loader.submit(task, on_result=self._on_model_loaded)

    def _bind_scene_cache(self) -> Callable[..., Scene]:
        return partial(
            self._scene_cache.get_scene, service=self.service, second=self.second_classifier
        )

    def _load_scene(self) -> None:
        for runner in (self._scene_loader, self._overlay_loader, self._prefetcher):
            runner.cancel()
        self._submit_scene(self._scene_loader, include_slow=False)

    def _submit_scene(self, runner: LatestTaskRunner, *, include_slow: bool) -> None:
        if (request := self._scene_request) is None:
            return
        load = self._bind_scene_cache()
        privacy_filter = self.privacy_filter

        def load_and_filter() -> tuple[BScanResult, Scene]:
            scene = load(request, include_slow=include_slow)
            return scene.result, privacy_filter(scene)

        runner.submit(load_and_filter, on_result=partial(self._on_scene_loaded, request))

    def _on_scene_loaded(self, request: SceneRequest, loaded: tuple[BScanResult, Scene]) -> None:
        result, scene = loaded
        self._record_results([result])
        if self._scene_request:  # a slot of `changed` may have cancelled the request
            if scene.is_overlay_pending and request is self._scene_request:
                self._submit_scene(self._overlay_loader, include_slow=True)
            self.scene_ready.emit(scene)

    def _invalidate_results(self) -> None:
        self._analysis.cancel()
        self._segmentation.cancel()
        self._second_analysis.cancel()
        self.cancel_scene()
        self.results_invalidated.emit()

    def _on_model_loaded(self, service: AnalysisService) -> None:
        self.service = service
        self.bundle = service.classifier.bundle
        if service.segmenter:
            self.segmentation_bundle = service.segmenter.bundle
        self._invalidate_results()
        if len(self.worklist) > _LARGE_WORKLIST_SIZE:  # relisting is incremental, clearing is not
            self.open_paths(self._paths, stacks=self._stacks)
        self.worklist.clear_results(service.labels)
        self.set_second_opinion_enabled(self._is_second_opinion_enabled)
        self.model_changed.emit()
        if len(self.worklist) and self._is_listing_complete and not self._is_cancelled:
            self.resume()
        self.changed.emit()
        self._heap_trimmer.submit(trim_heap)

    def _on_second_model_loaded(self, service: AnalysisService) -> None:
        self._second_service = service
        self._load_scene()
        if not self.is_busy:
            self._start_second_analysis()

    def _on_files_found(self, paths: list[Path]) -> None:
        self.worklist.add_files(paths)
        if len(self.worklist) > _LARGE_WORKLIST_SIZE:
            # Otherwise each full garbage collection traverses the worklist and blocks the UI.
            gc.collect(1)
            gc.freeze()
        self.changed.emit()

    def _on_listing_completed(self) -> None:
        self._is_listing_complete = True
        self.resume()

    def _start_segmentation(self) -> None:
        if service := self.service:
            paths = iter_unsegmented_files(list(self.worklist.items), service.labels)
            self._segmentation.submit(lambda _: service.analyze_files(paths))
        self.changed.emit()

    def _on_analysis_completed(self) -> None:
        self._start_second_analysis()
        self._heap_trimmer.submit(trim_heap)
        self.changed.emit()
        self.completed.emit()

    def _start_second_analysis(self) -> None:
        if service := self._second_service:
            paths = self.worklist.list_predicted_files()
            self._second_analysis.submit(lambda _: _iter_second_opinions(service, paths))

    def _record_results(self, results: Iterable[BScanResult]) -> None:
        has_changed = False
        for result in results:
            item = self.worklist.find_item(result.bscan_id)
            is_new = not item.has_result(result)
            if is_new and item.prediction.status != Status.PENDING:
                self.file_changed.emit(result.bscan_id)
            if is_new or item.lacks_fluid_of(result):  # emitting `changed` sorts the whole worklist
                self.worklist.record_result(result)
                has_changed = True
        if has_changed:
            self.changed.emit()

    def _record_second_opinions(self, opinions: list[tuple[BScanId, SecondOpinion]]) -> None:
        for bscan_id, opinion in opinions:
            self.worklist.record_second_opinion(bscan_id, opinion)
        self.changed.emit()

    def _record_annotations(self) -> None:
        if self.worklist.record_annotations(self.annotation_controller.index):
            self.changed.emit()


class VolumeAnalysisRunner(GeneratorRunner):
    """Analyzes one volume ahead of the directory. Create it with `create_volume_runner`."""

    analysis_updated = Signal(object)
    """With the VolumeAnalysis, after each stage. It is not de-identified."""
    classified = Signal(object)
    """With the volume's results: after its classification, and again with their fluid."""

    def __init__(self, session: ReviewSession, parent: QObject) -> None:
        super().__init__(parent, interval_ms=30)
        self._session = session
        self._latest: VolumeAnalysis | None = None
        self.progress.connect(self._on_progress)

    def submit_volume(self, bscan_id: BScanId, geometry: EnteredGeometry = _NO_GEOMETRY) -> None:
        """Analyze the volume that contains `bscan_id`. Does nothing until a model is loaded."""
        self.cancel()
        self._latest = None
        if service := self._session.service:
            self.submit(lambda _: _open_and_analyze(bscan_id, geometry, service))

    def _on_progress(self, states: list[VolumeAnalysis]) -> None:
        previous, analysis = self._latest, states[-1]
        if analysis is not previous:
            self._latest = analysis
            self.analysis_updated.emit(analysis)
            if analysis.results and not (previous and previous.results is analysis.results):
                self.classified.emit(analysis.results)


def _create_loaded_service(
    classifier: Classifier, segmenter: Segmenter | None = None
) -> AnalysisService:
    return AnalysisService(classifier, PredictionCache(), segmenter).load()


def _open_and_analyze(
    bscan_id: BScanId, geometry: EnteredGeometry, service: AnalysisService
) -> Generator[VolumeAnalysis]:
    try:
        volumes = open_scan(bscan_id.path)
        volume, _ = locate_frame(volumes, bscan_id.frame)
    except ScanError:  # the scene reports it
        return
    volume = apply_entered_spacing(volume, Annotations(geometry=geometry))
    yield from iter_volume_analysis(volume, service, get_file_layout(volumes), en_face=True)


def _iter_second_opinions(
    service: AnalysisService, paths: list[Path]
) -> Generator[tuple[BScanId, SecondOpinion]]:
    with closing(service.analyze_files(paths)) as results:
        for group in group_by_volume(results):
            yield group[0].bscan_id, SecondOpinion.from_results(group, service.labels)
