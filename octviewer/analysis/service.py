"""The analysis service, which passes every B-scan through read, preprocess, infer and store."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Condition
from typing import NamedTuple, Self

from msgspec.structs import replace

from octviewer.analysis.model_cache import KeyLock, ModelKeys
from octviewer.analysis.physics_maps import MAX_UNTILED_PIXELS, PhysicsMaps, apply_file_metadata
from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.classification.heatmaps import render_heatmap
from octviewer.classification.results import (
    SINGLE_IMAGE_LAYOUT,
    BScanId,
    BScanResult,
    FileLayout,
    Status,
    get_file_layout,
)
from octviewer.core.parallel import parallel_map
from octviewer.physics.intensity_model import IntensityModel
from octviewer.scans.digests import compute_bscan_digest
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import locate_frame, open_scan
from octviewer.scans.signatures import IMAGE_FORMATS
from octviewer.scans.volume import Volume
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.compact import CompactSegmentation
from octviewer.segmentation.segmenter import Segmenter, SegmenterOutput
from octviewer.storage.prediction_cache import PredictionCache, make_cache_key

HEATMAP_SHAPE = (192, 128)
_MAX_BATCH_LENGTH = 64
_MAX_BATCH_PIXELS = 32_000_000


class _Task(NamedTuple):
    result: BScanResult
    cache_key: bytes | None = None
    compact: CompactSegmentation | None = None


class _Request(NamedTuple):
    heatmaps: bool = False
    intensity_model: IntensityModel | None = None
    outputs: Collection[str] | None = ()
    """None for all of them."""
    segment: bool = False
    keep_segmentation: bool = False

    @property
    def can_use_cached_prediction(self) -> bool:
        return self.outputs is not None and not self.outputs


class AnalysisService:
    """Thread-safe. Batches pause between stages while `analyze_bscan` has a priority request.

    With a `segmenter`, each B-scan that gets a prediction is also segmented.
    """

    def __init__(
        self,
        classifier: Classifier,
        cache: PredictionCache | None = None,
        segmenter: Segmenter | None = None,
    ) -> None:
        self.classifier = classifier
        self.segmenter = segmenter
        self.labels = classifier.card.labels
        self._cache = cache
        self._priority_count = 0
        self._priority_changed = Condition()
        self._bscan_lock = KeyLock()
        if cache:
            self._prediction_keys = ModelKeys(classifier, classifier.label_mask)
        if cache and segmenter:
            self._segmentation_keys = ModelKeys(segmenter)

    def load(self) -> Self:
        """Create the engines now, so that an invalid bundle or device raises here."""
        self.classifier.load()
        if self.segmenter:
            self.segmenter.load()
        return self

    def analyze_files(
        self,
        paths: Iterable[Path],
        *,
        heatmaps: bool = False,
        intensity_model: IntensityModel | None = None,
        outputs: Collection[str] = (),
        segment: bool = True,
        keep_segmentation: bool = False,
    ) -> Generator[BScanResult]:
        """Yield a result for each B-scan and unreadable file, in order. `close` cancels the rest.

        A result with a prediction has `fluid` with `segment`, and only the requested details:
        `maps["heatmap"]` with `heatmaps`, the speckle and attenuation maps with `intensity_model`,
        the network's `outputs` by name, and `segmentation` and `volume` with `keep_segmentation`.
        """
        request = _Request(heatmaps, intensity_model, outputs, segment, keep_segmentation)
        return self._run(
            (task for path in paths for task in self._plan_file(path, request)), request
        )

    def classify_volume(
        self, volume: Volume, layout: FileLayout | None = None
    ) -> Generator[BScanResult]:
        """Yield each B-scan's result, with its heatmap. `layout` is that of the volume's file."""
        request = _Request(heatmaps=True)
        layout = layout or get_file_layout([volume])
        return self._run(self._plan_volume(volume, layout, request), request)

    def segment_volume(
        self, volume: Volume, classified: Sequence[BScanResult] = ()
    ) -> Generator[BScanResult]:
        """Yield each B-scan's result, with its segmentation unless it has no prediction.

        Pass the results of `classify_volume` as `classified`, so that they are not computed again.
        """
        request = _Request(segment=True, keep_segmentation=True)
        layout = classified[0].layout if classified else get_file_layout([volume])
        tasks = [_create_task(volume, index, layout) for index in range(volume.bscan_count)]
        for index, result in enumerate(classified):
            tasks[index] = tasks[index]._replace(result=replace(result, volume=volume))
        return self._run((self._look_up(task, request) for task in tasks), request)

    def analyze_bscan(
        self, bscan_id: BScanId, volume: Volume | None = None, *, priority: bool = True
    ) -> BScanResult:
        """The result with its pixels, its segmentation and all outputs of the classifier.

        `volume` avoids opening the file.
        """
        with self._hold_priority() if priority else nullcontext():
            task = _plan_bscan(bscan_id, volume)
            request = _Request(outputs=None, segment=True)
            [task] = self._process([task], request, is_background=False)
            return replace(task.result, segmentation=task.compact and task.compact.expand())

    # Planning: list the B-scans and look them up in the cache, on the caller's thread.

    def _plan_file(self, path: Path, request: _Request) -> Iterator[_Task]:
        """A single-image file with a cached result is not opened."""
        pending = BScanResult(BScanId(path), Status.PENDING)
        if self._cache and not request.keep_segmentation:
            task = self._look_up(_Task(pending, make_cache_key(path)), request)
            if not self._needs_pixels(task, request):
                yield task
                return
        try:
            volumes = open_scan(path)
        except ScanError as error:
            yield _Task(replace(pending, status=Status.ERROR, message=str(error)))
            return
        layout = get_file_layout(volumes)
        for volume in volumes:
            yield from self._plan_volume(volume, layout, request)

    def _plan_volume(
        self, volume: Volume, layout: FileLayout, request: _Request
    ) -> Iterator[_Task]:
        for index in range(volume.bscan_count):
            yield self._look_up(_create_task(volume, index, layout), request)

    def _look_up(self, task: _Task, request: _Request) -> _Task:
        """Fill in the parts of `task` that the cache has."""
        if not (self._cache and task.cache_key):
            return task
        if task.result.status == Status.PENDING and request.can_use_cached_prediction:
            keys = self._prediction_keys.list_keys(task.cache_key)
            results = (self._cache.load_result(key, task.result) for key in keys)
            task = task._replace(result=next(filter(None, results), task.result))
        if task.cache_key and self._needs_segmentation(task, request):
            for key in self._segmentation_keys.list_keys(task.cache_key):
                if output := self._cache.load_segmentation(key):
                    return _add_segmentation(task, output)
        return task

    def _needs_segmentation(self, task: _Task, request: _Request) -> bool:
        is_requested = request.segment and self.segmenter is not None
        return is_requested and task.result.prediction is not None and task.compact is None

    def _needs_pixels(self, task: _Task, request: _Request) -> bool:
        return (
            task.result.status == Status.PENDING
            or self._needs_segmentation(task, request)
            or bool(task.result.prediction and request.intensity_model)
        )

    # Execution: batches run on a thread pool.

    def _run(self, tasks: Iterator[_Task], request: _Request) -> Generator[BScanResult]:
        batches = iter(partial(self._take_batch, tasks, request), [])
        process = partial(self._process_batch, request=request)
        with closing(parallel_map(process, batches, max_workers=12)) as processed:
            for results in processed:
                for result in results:
                    yield _select_details(result, request) if result.bscan else result

    def _take_batch(self, tasks: Iterator[_Task], request: _Request) -> list[_Task]:
        """As many B-scans to decode as the engine's batch size, and the cached ones among them."""
        batch = []
        decode_count = pixel_count = 0
        for task in islice(tasks, _MAX_BATCH_LENGTH):
            batch.append(task)
            if not (volume := task.result.volume):
                continue
            needs_pixels = self._needs_pixels(task, request)
            if needs_pixels or request.keep_segmentation:
                pixel_count += volume.width * volume.height
            decode_count += needs_pixels
            is_full = needs_pixels and decode_count >= self.classifier.engine.batch_size
            if is_full or pixel_count > _MAX_BATCH_PIXELS:
                break
        return batch

    def _process_batch(self, tasks: list[_Task], request: _Request) -> list[BScanResult]:
        """The physics maps of a very large image are left to `_run`, which makes one at a time."""
        # The window analyzes its selected volume and its directory concurrently. The run that
        # reaches a B-scan second waits, and then finds the result in the cache.
        keys = [task.cache_key for task in tasks if self._cache and task.cache_key]
        with self._bscan_lock.hold(keys):
            tasks = [self._look_up(task, request) for task in tasks]
            tasks = self._process(tasks, request, is_background=True)
        results = []
        for result, _, compact in tasks:
            if (
                compact
                and result.prediction
                and (request.keep_segmentation or request.intensity_model)
            ):
                result = replace(result, segmentation=compact.expand())
            is_large = result.bscan and result.bscan.values.size > MAX_UNTILED_PIXELS
            is_deferred = is_large and request.intensity_model
            results.append(result if is_deferred else _select_details(result, request))
        return results

    def _process(
        self, tasks: list[_Task], request: _Request, *, is_background: bool
    ) -> list[_Task]:
        pause = self._wait_for_priority_requests if is_background else lambda: None
        preprocessed = []
        for task in tasks:
            result = task.result
            if self._needs_pixels(task, request):
                pause()
                result = self.classifier.preprocess(_read_pixels(result))
            preprocessed.append(result)
        if any(result.bscan for result in preprocessed):
            pause()
            tasks = self._classify(tasks, preprocessed, request)
            pause()
            return self._segment([self._look_up(task, request) for task in tasks], request)
        return [
            task._replace(result=result) for task, result in zip(tasks, preprocessed, strict=True)
        ]

    def _classify(
        self, tasks: list[_Task], preprocessed: list[BScanResult], request: _Request
    ) -> list[_Task]:
        """Read errors are not cached, because they can be transient."""
        device = self.classifier.engine.device
        results = self.classifier.infer(preprocessed, request.outputs)
        # After a fallback to the CPU, it is unknown which device computed a result.
        cache = self._cache if device == self.classifier.engine.device else None
        classified = []
        for task, result in zip(tasks, results, strict=True):
            is_new = task.result.status == Status.PENDING and result.status != Status.ERROR
            if cache and task.cache_key and is_new:
                cache.store_result(self._prediction_keys.get_key(task.cache_key, device), result)
            classified.append(task._replace(result=result))
        return classified

    def _segment(self, tasks: list[_Task], request: _Request) -> list[_Task]:
        images = {
            index: (result.bscan.to_uint8(), result.transform.crop)
            for index, (result, *_) in enumerate(tasks)
            if self._needs_segmentation(tasks[index], request) and result.bscan and result.transform
        }
        if not (images and self.segmenter):
            return tasks
        device = self.segmenter.engine.device
        outputs = self.segmenter.infer(list(images.values()))
        cache = self._cache if device == self.segmenter.engine.device else None
        segmented = list(tasks)
        for index, output in zip(images, outputs, strict=True):
            if cache and (key := tasks[index].cache_key):
                cache.store_segmentation(self._segmentation_keys.get_key(key, device), output)
            segmented[index] = _add_segmentation(tasks[index], output)
        return segmented

    @contextmanager
    def _hold_priority(self) -> Iterator[None]:
        with self._priority_changed:
            self._priority_count += 1
        try:
            yield
        finally:
            with self._priority_changed:
                self._priority_count -= 1
                self._priority_changed.notify_all()

    def _wait_for_priority_requests(self) -> None:
        with self._priority_changed:
            self._priority_changed.wait_for(lambda: self._priority_count == 0)


def create_service(
    model: str | Path | None = None,
    segmentation_model: str | Path | None = None,
    device: str = "auto",
    *,
    use_cache: bool = True,
) -> AnalysisService:
    """Each model is a shipped name or a bundle directory. Its engine is created on first use."""
    return AnalysisService(
        Classifier(load_classifier_bundle(model), device),
        PredictionCache() if use_cache else None,
        Segmenter(load_segmentation_bundle(segmentation_model), device),
    )


def load_model(
    name_or_path: str | Path | None = None,
    device: str = "auto",
    *,
    segmentation_model: str | Path | None = None,
) -> AnalysisService:
    """Load a classifier and a segmentation model, to pass to `analyze_volume`.

    Each is a shipped model's name or a bundle directory (default: the shipped one).
    """
    return create_service(name_or_path, segmentation_model, device, use_cache=False).load()


def read_bscan_result(bscan_id: BScanId) -> BScanResult:
    """The read stage alone: a pending result with its pixels, or an error."""
    return _read_pixels(_plan_bscan(bscan_id).result)


def get_bscan_signature(bscan_id: BScanId) -> tuple[bytes, FileLayout] | None:
    """A value that changes with the B-scan's files. None if they cannot be opened."""
    result, cache_key, _ = _plan_bscan(bscan_id)
    return (cache_key, result.layout) if cache_key else None


def _plan_bscan(bscan_id: BScanId, volume: Volume | None = None) -> _Task:
    layout = SINGLE_IMAGE_LAYOUT
    try:
        volumes = [volume] if volume else open_scan(bscan_id.path)
        layout = get_file_layout(volumes)
        return _create_task(*locate_frame(volumes, bscan_id.frame), layout)
    except ScanError as error:
        return _Task(BScanResult(bscan_id, Status.ERROR, str(error), layout=layout))


def _create_task(volume: Volume, index: int, layout: FileLayout) -> _Task:
    bscan_id = BScanId(volume.path, volume.first_frame + index)
    result = BScanResult(
        bscan_id, Status.PENDING, layout=layout, patient=volume.patient, volume=volume
    )
    if layout is SINGLE_IMAGE_LAYOUT and volume.format in IMAGE_FORMATS:
        return _Task(result, make_cache_key(volume.path))
    return _Task(result, make_cache_key(*bscan_id, volume.get_bscan_path(index)))


def _add_segmentation(task: _Task, output: SegmenterOutput) -> _Task:
    return task._replace(result=replace(task.result, fluid=output.fluid), compact=output.compact)


def _read_pixels(result: BScanResult) -> BScanResult:
    if result.volume is None:
        return result
    try:
        bscan = result.volume.read_bscan(result.bscan_id.frame - result.volume.first_frame)
    except ScanError as error:
        return replace(
            result, status=Status.ERROR, message=str(error), prediction=None, quality=None
        )
    return replace(result, bscan=bscan, digest=result.digest or compute_bscan_digest(bscan))


def _select_details(result: BScanResult, request: _Request) -> BScanResult:
    """Replace the details with the requested ones."""
    selected = replace(result.drop_details(), outputs=result.outputs)
    if request.keep_segmentation:
        selected = replace(selected, segmentation=result.segmentation, volume=result.volume)
    if not (result.prediction and result.transform):
        return selected
    if request.heatmaps and result.heatmap is not None:
        heatmap = render_heatmap(result.heatmap, result.transform, HEATMAP_SHAPE)
        selected = replace(selected, maps={"heatmap": heatmap}, transform=result.transform)
    if request.intensity_model and result.bscan and result.volume and result.segmentation:
        model = apply_file_metadata(request.intensity_model, result.bscan, result.volume)
        physics = PhysicsMaps(result.bscan, result.transform.crop, model, result.segmentation)
        maps = {"speckle": physics.speckle, "attenuation": physics.attenuation}
        means = {name: physics.compute_layer_means(values) for name, values in maps.items()}
        selected = replace(
            selected, maps=selected.maps | maps, layer_means=means, intensity_model=model
        )
    return selected
