"""Faithfulness, lesion localization and depth distribution of the predicted label's heatmap."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import h5py
import numpy as np
from numpy.random import Generator
from scipy.ndimage import distance_transform_edt

from octviewer.classification.classifier import Classifier
from octviewer.classification.heatmaps import render_heatmap
from octviewer.classification.results import BScanId, BScanResult
from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.phantom.export import FORMAT_VERSION
from octviewer.phantom.parameters import Pathology
from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.preprocessing.transform import InputTransform
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classical.segmenter import segment_bscan
from trainer.evaluation.metrics import (
    ByClass,
    DepthMetrics,
    HeatmapMetrics,
    MaskingMetrics,
    PointingMetrics,
)
from trainer.evaluation.predictions import Sample
from trainer.scoring import get_group_masks

MASKED_FRACTION = 0.2
CONTROL_COUNT = 3
HIT_TOLERANCE_PX = 15
DEPTH_ZONES = "above_ilm", "inner_third", "middle_third", "outer_third", "below_bruch"
_FLUID_PATHOLOGIES = Pathology.DME, Pathology.CSR
Measurements = dict[str, float]
"""Of one B-scan. Empty where they do not apply."""


def evaluate_heatmaps(sample: Sample) -> HeatmapMetrics:
    measure = partial(_measure_bscan, sample.predictions.classifier)
    masking, pointing, depths = zip(*sample.map_bscans("Heatmaps", measure), strict=True)
    correct = sample.predictions.scored.correct[sample.rows]
    correct_depths: list[Measurements] = [
        depth if correct[index] else {} for index, depth in enumerate(depths)
    ]
    return HeatmapMetrics(
        masking=_estimate_by_class(MaskingMetrics, sample, masking),
        lesions=_estimate_by_class(PointingMetrics, sample, pointing),
        depth=_estimate_by_class(DepthMetrics, sample, correct_depths),
    )


def _measure_bscan(
    classifier: Classifier, result: BScanResult, rng: Generator
) -> tuple[Measurements, Measurements, Measurements]:
    lesion = read_lesion_mask(result.bscan_id)
    transform = result.transform
    if result.heatmap is None or transform is None:
        return {}, {} if lesion is None else {"hit": 0}, {}
    assert result.bscan
    assert result.volume
    heatmap = render_heatmap(result.heatmap, transform, transform.image_shape)
    pointing = {}
    if lesion is not None and lesion.shape == heatmap.shape:
        field_of_view = ~np.isnan(transform.to_image_coordinates(result.heatmap, heatmap.shape))
        pointing = score_pointing_game(heatmap, lesion, field_of_view)
    depth = compute_depth_fractions(heatmap, segment_bscan(result.bscan, result.volume))
    return measure_confidence_drop(classifier, result, rng), pointing, depth


def measure_confidence_drop(
    classifier: Classifier, result: BScanResult, rng: Generator
) -> Measurements:
    """Mask the input's highest heatmap values. The controls shift the same mask at random."""
    assert result.prediction
    assert result.heatmap is not None
    assert result.model_input is not None
    shape = height, width = classifier.card.preprocessing.shape
    identity = InputTransform(shape, CropRegion(0, 0, width, height), RetinaRoi(), shape)
    values = identity.to_image_coordinates(result.heatmap, shape).ravel()
    descending = np.lexsort((rng.random(values.size), -values))  # ties in random order
    masked_indices = descending[: round(MASKED_FRACTION * values.size)]
    mask = np.isin(np.arange(values.size), masked_indices).reshape(shape)
    masks = [mask, *(np.roll(mask, rng.integers(shape), (0, 1)) for _ in range(CONTROL_COUNT))]
    batch = np.where(np.array(masks)[:, None], result.model_input.mean(), result.model_input)
    probabilities = classifier.run_network(batch, ["probabilities"])["probabilities"]
    labels = classifier.card.labels
    matches = labels.get_match_matrix()[:, labels.names.index(result.prediction.label)]
    drop, *control_drops = (result.prediction.confidence - probabilities @ matches).tolist()
    control_drop = float(np.mean(control_drops))
    return {"hottest": drop, "random": control_drop, "difference": drop - control_drop}


def score_pointing_game(
    heatmap: Float32Array, lesion: BoolArray, field_of_view: BoolArray
) -> Measurements:
    """`chance` is the hit rate of a peak that is uniformly distributed over `field_of_view`."""
    distances = distance_transform_edt(~lesion)
    peak_distance = float(distances.flat[heatmap.argmax()])
    return {
        "hit": peak_distance <= HIT_TOLERANCE_PX,
        "chance": float(np.mean(distances[field_of_view] <= HIT_TOLERANCE_PX)),
        "inside": peak_distance == 0,
        "distance_px": peak_distance,
    }


def compute_depth_fractions(heatmap: Float32Array, boundaries: LayerBoundaries) -> Measurements:
    """The heatmap's mass in each of DEPTH_ZONES, over the columns that have both boundaries."""
    is_segmented = boundaries.bm >= boundaries.ilm
    ilm, bm = boundaries.ilm[is_segmented], boundaries.bm[is_segmented]
    values = heatmap[:, is_segmented]
    if is_segmented.sum() < 0.5 * heatmap.any(0).sum() or not values.any():
        return {}
    relative_depth = (np.arange(len(values))[:, None] + 0.5 - ilm) / np.maximum(bm - ilm, 1e-3)
    zones = np.digitize(relative_depth, [0, 1 / 3, 2 / 3, 1])
    sums = np.bincount(zones.ravel(), values.ravel(), len(DEPTH_ZONES))
    return dict(zip(DEPTH_ZONES, (sums / sums.sum()).tolist(), strict=True))


def read_lesion_mask(bscan_id: BScanId) -> BoolArray | None:
    """From the truth.h5 of a phantom export. None if it lacks the image or has no lesion there."""
    path = bscan_id.path
    with suppress(OSError, KeyError), h5py.File(path.with_name("truth.h5")) as file:
        if file.attrs["format_version"] == FORMAT_VERSION:
            eye = file[path.stem]
            group = eye if eye.attrs["file"] == path.name else eye[f"volume/{bscan_id.frame}"]
            mask = group["masks"]["fluid" if eye.attrs["label"] in _FLUID_PATHOLOGIES else "any"][:]
            return mask if mask.any() else None
    return None


def _estimate_by_class[T](
    metrics_type: Callable[..., T], sample: Sample, bscans: Sequence[Measurements]
) -> ByClass[T] | None:
    """The means over the B-scans that have measurements, overall and by target label."""
    is_measured = np.array([bool(bscan) for bscan in bscans])
    if not is_measured.any():
        return None
    columns = {
        name: np.array([bscan.get(name, np.nan) for bscan in bscans], float)
        for name in max(bscans, key=len)
    }

    def estimate_means(mask: BoolArray) -> T:
        selected = {name: column[mask] for name, column in columns.items()}
        estimates = sample.bootstrap[mask].estimate_means(selected)
        return metrics_type(scans=int(mask.sum()), **estimates)

    masks = get_group_masks(sample.target_labels)
    by_class = {
        label: estimate_means(masks[label] & is_measured)
        for label in sample.predictions.scored.present_labels
        if label in masks and is_measured[masks[label]].any()
    }
    return ByClass(estimate_means(is_measured), by_class)
