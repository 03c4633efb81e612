"""Scores of a segmenter's output at the original image size, with intervals by patient."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from octviewer.core.arrays import BoolArray, UInt8Array
from octviewer.core.errors import InputError
from octviewer.core.parallel import parallel_map
from octviewer.preprocessing.crop import find_crop_region
from octviewer.segmentation.classes import BOUNDARY_CLASSES, CLASS_NAMES, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation
from octviewer.segmentation.segmenter import Segmenter
from trainer.data.manifest import Example, read_bscan
from trainer.evaluation.bootstrap import PatientBootstrap
from trainer.evaluation.metrics import Estimate
from trainer.progress import ProgressReporter
from trainer.segmentation.metrics import BoundaryMetrics, ClassMetrics, GroupMetrics
from trainer.segmentation.sources import Source

type MaskClasses = Mapping[str, Sequence[SegmentationClass]]

FLUID_REGION = "IRF or SRF"
_FLUID = SegmentationClass.IRF, SegmentationClass.SRF
_IRF_LAYERS = SegmentationClass.RNFL, SegmentationClass.PHOTORECEPTORS
_MAX_WORKERS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Region:
    """Mask classes, by index, and the predicted classes that they are compared with."""

    mask_indices: list[int]
    members: list[SegmentationClass]
    is_partial: bool = False


@dataclass(frozen=True, eq=False)
class BScanScore:
    example: Example
    is_segmented: BoolArray
    """For each A-scan that counts."""
    has_fluid: bool
    areas: np.ndarray
    """For each region: the pixel counts of the target, the prediction and their intersection."""
    boundary_errors: np.ndarray
    """For each boundary: the A-scan count, and the sums of absolute and signed errors."""


def list_regions(classes: MaskClasses) -> dict[str, Region]:
    """Return a region for each mask class, and one for all fluid if it has several classes."""
    regions = {}
    for index, (name, members) in enumerate(classes.items()):
        others = {member for other in classes if other != name for member in classes[other]}
        is_partial = len(members) > 1 and not others.isdisjoint(members)
        regions[name] = Region([index], list(members), is_partial)
    fluids = [region for region in regions.values() if set(region.members) <= set(_FLUID)]
    if {member for region in fluids for member in region.members} == set(_FLUID) and fluids[1:]:
        regions[FLUID_REGION] = Region([region.mask_indices[0] for region in fluids], list(_FLUID))
    return regions


def compute_mask_boundaries(mask: UInt8Array, classes: MaskClasses) -> np.ndarray:
    """Return boundary × column: the number of pixels above each of `BOUNDARY_CLASSES`.

    It is NaN unless the A-scan has pixels on both sides, and none that could be on either side.
    """
    depths = [
        [depth for m in members for depth in (_IRF_LAYERS if m == SegmentationClass.IRF else [m])]
        for members in (*classes.values(), list(SegmentationClass))  # the last is unlabeled
    ]
    counts = np.stack([(mask == index).sum(axis=0) for index in range(len(depths))])
    first_below = np.array(list(BOUNDARY_CLASSES.values()))[:, None]
    above = (np.array(list(map(max, depths))) < first_below) @ counts
    below = (np.array(list(map(min, depths))) >= first_below) @ counts
    return np.where((above > 0) & (below > 0) & (above + below == len(mask)), above, np.nan)


def compare_with_mask(
    example: Example, segmentation: BScanSegmentation, mask: UInt8Array, classes: MaskClasses
) -> BScanScore:
    """Unlabeled pixels are ignored. Those of an A-scan that was not segmented are misses."""
    shape = len(classes) + 1, len(CLASS_NAMES)
    pairs = np.ravel_multi_index((mask, segmentation.to_class_map()), shape)
    confusion = np.bincount(pairs.ravel(), minlength=shape[0] * shape[1]).reshape(shape)[:-1]
    areas = [
        (
            confusion[region.mask_indices].sum(),
            confusion[:, region.members].sum(),
            confusion[region.mask_indices][:, region.members].sum(),
        )
        for region in list_regions(classes).values()
    ]
    predicted = np.stack([segmentation.boundaries[name] for name in BOUNDARY_CLASSES])
    errors = predicted - compute_mask_boundaries(mask, classes)
    error_sums = np.nansum([np.isfinite(errors), np.abs(errors), errors], axis=2).T
    is_segmented = np.isfinite(segmentation.boundaries.ilm)[(mask < len(classes)).any(axis=0)]
    return BScanScore(example, is_segmented, _has_fluid(segmentation), np.array(areas), error_sums)


def score_examples(
    segmenter: Segmenter, source: Source, examples: list[Example], reporter: ProgressReporter
) -> list[BScanScore]:
    """Unreadable examples are logged and omitted."""

    def score_example(example: Example) -> BScanScore | None:
        mask = None
        try:
            if source.has_masks:
                image, mask = source.read_masked_image(example)
            else:
                image = read_bscan(example).to_uint8()
        except InputError as error:
            log.warning("skipped %s: %s", example.path, error)
            return None
        crop = find_crop_region(image)
        [segmentation] = segmenter.segment([(image, crop)])
        if mask is not None:
            return compare_with_mask(example, segmentation, mask, source.classes)
        is_segmented = np.isfinite(segmentation.boundaries.ilm[crop.slices[1]])
        no_areas, no_errors = np.zeros((0, 3)), np.zeros((len(BOUNDARY_CLASSES), 3))
        return BScanScore(example, is_segmented, _has_fluid(segmentation), no_areas, no_errors)

    tracked = reporter.track(examples, "Segmenting")
    return list(filter(None, parallel_map(score_example, tracked, max_workers=_MAX_WORKERS)))


def estimate_metrics(
    scores: Sequence[BScanScore], classes: MaskClasses, seed: int = 0, axial_um: float | None = None
) -> GroupMetrics:
    """Pool pixels and A-scans over `scores`. A B-scan without a patient id is its own patient."""
    patients = [score.example.patient or f"/{score.example.path}" for score in scores]
    bootstrap = PatientBootstrap(np.array(patients), seed)
    areas = np.array([score.areas for score in scores], float)
    errors = np.array([score.boundary_errors for score in scores])
    ascan_counts = np.array([len(score.is_segmented) for score in scores])
    missing_counts = ascan_counts - [score.is_segmented.sum() for score in scores]
    has_fluid = np.array([score.has_fluid for score in scores], float)

    def estimate_ratio(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
        return bootstrap.estimate(
            lambda weights: {"ratio": weights @ numerators / (weights @ denominators)}, {}
        )["ratio"]

    def estimate_class(region: Region, counts: np.ndarray) -> ClassMetrics:
        target, predicted, intersection = counts.T
        correlation = bootstrap.estimate(
            lambda weights: {"r": _compute_correlation(target, predicted, weights)}, {}
        )
        return ClassMetrics(
            classes=[member.name for member in region.members],
            is_partial=region.is_partial,
            scans=int(np.count_nonzero(target)),
            dice=estimate_ratio(2 * intersection, target + predicted),
            area_correlation=correlation["r"],
        )

    def estimate_boundary(sums: np.ndarray) -> BoundaryMetrics:
        counts, absolute, signed = sums.T
        return BoundaryMetrics(
            ascans=int(counts.sum()),
            error_px=estimate_ratio(absolute, counts),
            bias_px=estimate_ratio(signed, counts),
            error_um=estimate_ratio(axial_um * absolute, counts) if axial_um else None,
            bias_um=estimate_ratio(axial_um * signed, counts) if axial_um else None,
        )

    with np.errstate(invalid="ignore", divide="ignore"):
        return GroupMetrics(
            scans=len(scores),
            patients=bootstrap.patient_count,
            not_segmented=estimate_ratio(missing_counts, ascan_counts),
            fluid_marked=bootstrap.estimate_means({"fluid": has_fluid})["fluid"],
            by_class={
                name: estimate_class(region, areas[:, index])
                for index, (name, region) in enumerate(list_regions(classes).items())
            },
            by_boundary={
                name: estimate_boundary(errors[:, index])
                for index, name in enumerate(BOUNDARY_CLASSES)
                if errors[:, index, 0].any()
            },
        )


def _has_fluid(segmentation: BScanSegmentation) -> bool:
    return bool(np.isin(segmentation.lesions, _FLUID).any())


def _compute_correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Pearson's r for each row of `weights`, and NaN where `x` or `y` is constant."""
    dx, dy = (values - (weights @ values / weights.sum(axis=1))[:, None] for values in (x, y))
    covariance, x_variance, y_variance = (
        (weights * product).sum(axis=1) for product in (dx * dy, dx * dx, dy * dy)
    )
    return covariance / np.sqrt(x_variance * y_variance)
