"""The image statistics and histogram distances of the PhysioSpeck-Net paper.

Images range from 0 to 1, with NaN for masked pixels. Field names are JSON keys and CSV columns.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from scipy.special import entr

from octviewer.core.arrays import Float32Array, UInt8Array

_IMAGE_SIZE = 224
_LEVEL_COUNT = 256


@dataclass(frozen=True)
class ImageStatistics:
    """The statistics of an image resized to the paper's 224×224."""

    mean: float
    deviation: float
    speckle_contrast: float
    """SD / mean of the whole image, so it includes anatomical contrast."""
    entropy_bits: float
    gradient_energy: float
    """The mean gradient magnitude."""
    depth_slope: float
    """The slope of the logarithm of the row means, per row."""
    lag_one_correlation: float
    """The correlation of horizontally adjacent pixels."""


@dataclass(frozen=True)
class HistogramDistances:
    """Distances between two gray-level distributions."""

    ks: float
    wasserstein: float
    jensen_shannon_bits: float


@dataclass(frozen=True)
class StatisticsSummary:
    """The statistics of one or more equally weighted images."""

    count: int
    mean: ImageStatistics
    deviation: ImageStatistics
    histogram: np.ndarray


def to_unit_range(image: UInt8Array) -> Float32Array:
    return np.divide(image, 255, dtype=np.float32)


def compute_histogram(image: Float32Array) -> np.ndarray:
    """Return the fraction of the valid pixels at each of 256 levels."""
    levels = np.rint(image[np.isfinite(image)] * (_LEVEL_COUNT - 1)).astype(np.intp)
    return np.bincount(levels, minlength=_LEVEL_COUNT) / max(levels.size, 1)


def compute_statistics(image: Float32Array) -> ImageStatistics:
    size = _IMAGE_SIZE, _IMAGE_SIZE
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    valid = np.ma.masked_invalid(resized.astype(np.float64))
    mean = valid.mean()
    deviation = valid.std()
    rows = np.flatnonzero(valid.count(axis=1))
    profile = np.log(np.maximum(valid.mean(axis=1).data[rows], 1 / _LEVEL_COUNT))
    left = valid[:, :-1] - mean
    right = valid[:, 1:] - mean
    return ImageStatistics(
        float(mean),
        float(deviation),
        float(deviation / max(mean, 1e-9)),
        _compute_entropy_bits(compute_histogram(resized)),
        float(np.nanmean(np.hypot(*np.gradient(resized)))),
        float(np.polyfit(rows, profile, 1)[0]),
        float((left * right).mean() / max(left.std() * right.std(), 1e-12)),
    )


def summarize_images(images: Iterable[Float32Array]) -> StatisticsSummary:
    return pool_summaries(map(summarize_image, images))


def summarize_image(image: Float32Array) -> StatisticsSummary:
    return StatisticsSummary(
        1, compute_statistics(image), ImageStatistics(*[0.0] * 7), compute_histogram(image)
    )


def pool_summaries(summaries: Iterable[StatisticsSummary]) -> StatisticsSummary:
    """Combine results of `summarize_image`."""
    pairs = [(astuple(summary.mean), summary.histogram) for summary in summaries]
    table, histograms = map(np.array, zip(*pairs, strict=True))
    mean, deviation = (ImageStatistics(*row.tolist()) for row in (table.mean(0), table.std(0)))
    return StatisticsSummary(len(table), mean, deviation, histograms.mean(axis=0))


def compute_distances(first: np.ndarray, second: np.ndarray) -> HistogramDistances:
    """Compare two results of `compute_histogram`."""
    cdf_difference = np.abs(np.cumsum(first - second))
    mixture = _compute_entropy_bits((first + second) / 2)
    divergence = mixture - (_compute_entropy_bits(first) + _compute_entropy_bits(second)) / 2
    return HistogramDistances(
        float(cdf_difference.max()), float(cdf_difference.sum() / (_LEVEL_COUNT - 1)), divergence
    )


def _compute_entropy_bits(probabilities: np.ndarray) -> float:
    return float(entr(probabilities).sum() / np.log(2))
