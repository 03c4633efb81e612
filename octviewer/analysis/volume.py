"""The analysis of a whole volume: predictions, segmentations and en face projections."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from threading import Lock

import cv2
import numpy as np
from cachetools import LRUCache, cached
from msgspec import structs

from octviewer.analysis.physics_maps import PhysicsMaps, apply_file_metadata
from octviewer.analysis.service import AnalysisService, load_model
from octviewer.classification.aggregation import VolumePrediction, aggregate_predictions
from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult, FileLayout, Status
from octviewer.core.arrays import Float32Array
from octviewer.measurement.measurements import Measurements, measure_volume
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.crop import CropRegion
from octviewer.scans.errors import ScanError
from octviewer.scans.volume import BScan, FundusImage, Volume
from octviewer.segmentation.consistency import apply_neighbor_consistency
from octviewer.segmentation.result import BScanSegmentation

_EN_FACE_WIDTH = 256
_MAX_DECODED_BYTES = 256 * 2**20
_load_default_model = cache(load_model)


@dataclass(frozen=True, eq=False)
class VolumeAnalysis:
    """A field is empty until its stage has finished for every B-scan."""

    volume: Volume
    """Its `read_bscan` returns the B-scans that the analysis decoded, from memory."""
    fundus: FundusImage | None = None
    results: list[BScanResult] = field(default_factory=list)
    """One per B-scan. Those with a prediction have `maps["heatmap"]`."""
    prediction: VolumePrediction | None = None
    """The segmentation stage updates it, and `results`, with the fluid."""
    segmentations: Sequence[BScanSegmentation] = ()
    """One per B-scan. The boundaries of a rejected or unreadable B-scan are NaN."""
    en_face: Float32Array | None = None
    """Intensity, attenuation per pixel and heatmap projections, each with a row per B-scan."""

    @property
    def label(self) -> str | None:
        return self.prediction.label if self.prediction else None

    @property
    def status(self) -> Status:
        return self.prediction.status if self.prediction else Status.PENDING

    @cached_property
    def measurements(self) -> Measurements:
        return measure_volume(self.volume, self.segmentations)


def analyze_volume(
    volume: Volume, model: AnalysisService | None = None, *, en_face: bool = False
) -> VolumeAnalysis:
    """Classify, segment and measure a volume, decoding each B-scan once.

    `model` is the return value of `load_model` (default: the shipped models). `en_face` adds
    the en face projections.
    """
    states = iter_volume_analysis(volume, model or _load_default_model(), en_face=en_face)
    return deque(states, maxlen=1)[0]


def iter_volume_analysis(
    volume: Volume,
    service: AnalysisService,
    layout: FileLayout | None = None,
    *,
    en_face: bool = False,
) -> Generator[VolumeAnalysis]:
    """Yield the current state after every B-scan of every stage, so that the caller can cancel."""
    decoded = LRUCache[object, BScan](_MAX_DECODED_BYTES, lambda bscan: bscan.values.nbytes)
    volume = replace(volume, read_bscan=cached(decoded, lock=Lock())(volume.read_bscan))
    analysis = VolumeAnalysis(volume)
    if volume.read_fundus:
        with suppress(ScanError):  # the B-scans are usable without it
            analysis = replace(analysis, fundus=volume.read_fundus())
    yield analysis

    results = []
    with closing(service.classify_volume(volume, layout)) as classified:
        for result in classified:
            results.append(result)
            yield analysis
    prediction = aggregate_predictions(results, service.labels)
    analysis = replace(analysis, results=results, prediction=prediction)
    yield analysis

    segmented = []
    with closing(service.segment_volume(volume, results)) as stream:
        for result in stream:
            segmented.append(result)
            yield analysis
    segmentations = collect_segmentations(segmented, volume)
    results = [
        structs.replace(result.drop_details(), maps=previous.maps if result.prediction else {})
        for previous, result in zip(results, segmented, strict=True)
    ]
    prediction = aggregate_predictions(results, service.labels)
    analysis = replace(
        analysis, results=results, prediction=prediction, segmentations=segmentations
    )
    yield analysis

    if en_face and volume.bscan_count > 1:
        rows = []
        for index, result in enumerate(results):
            means = _project_retina(volume, index, segmentations[index])
            rows.append([*means, _project_heatmap(result, service.labels)])
            yield analysis
        yield replace(analysis, en_face=np.stack(rows, axis=1))


def collect_segmentations(
    results: Sequence[BScanResult], volume: Volume
) -> list[BScanSegmentation]:
    """Return the segmentation of each of the volume's `results`, corrected by its neighbors."""
    empty = BScanSegmentation.create_empty((volume.height, volume.width))
    return apply_neighbor_consistency([result.segmentation or empty for result in results], volume)


def _project_heatmap(result: BScanResult, labels: Labels) -> Float32Array:
    """Each heatmap is normalized to its own peak, so it is weighted by the disease probability."""
    if (prediction := result.prediction) is None:
        return np.full(_EN_FACE_WIDTH, np.nan, np.float32)
    weight = 1.0
    if prediction.label == labels.healthy:
        weight = 0
    elif labels.healthy:
        weight = 1 - prediction.probabilities[labels.names.index(labels.healthy)]
    return _resize_row(result.maps["heatmap"].max(axis=0) * weight)


def _project_retina(
    volume: Volume, index: int, segmentation: BScanSegmentation
) -> list[Float32Array]:
    """The mean intensity and mean attenuation of each A-scan between the ILM and BM."""
    boundaries = segmentation.boundaries
    missing = [np.full(_EN_FACE_WIDTH, np.nan, np.float32)] * 2
    if np.isnan(boundaries.ilm).all():
        return missing
    try:
        bscan = volume.read_bscan(index)
    except ScanError:
        return missing
    height, width = bscan.shape
    depth = np.arange(height, dtype=np.float32)[:, None]
    in_retina = (boundaries.ilm <= depth) & (depth < boundaries.bm)
    intensity_model = replace(apply_file_metadata(IntensityModel(), bscan, volume), axial_um=None)
    crop = CropRegion(0, 0, width, height)
    attenuation = PhysicsMaps(bscan, crop, intensity_model, segmentation).pixel_attenuation
    means = []
    for values in (bscan.to_float32(), attenuation):
        valid = in_retina & np.isfinite(values)
        counts = valid.sum(axis=0)
        means.append(
            _resize_row(values.sum(axis=0, where=valid) / np.where(counts, counts, np.nan))
        )
    return means


def _resize_row(row: np.ndarray) -> Float32Array:
    return np.asarray(cv2.resize(row[None], (_EN_FACE_WIDTH, 1))[0], np.float32)
