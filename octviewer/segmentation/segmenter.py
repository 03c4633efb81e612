"""Segmenting B-scans with a bundle."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array, find_runs
from octviewer.inference.devices import BundleRunner
from octviewer.inference.engine import NamedArrays
from octviewer.preprocessing.crop import CropRegion
from octviewer.preprocessing.retina import BACKGROUND_LEVEL
from octviewer.segmentation.bm_fit import fit_bm, restore_missed_ped
from octviewer.segmentation.bundle import SegmentationBundle, Thresholds
from octviewer.segmentation.compact import (
    BM,
    ILM,
    OS_TIPS,
    RPE_BOTTOM,
    RPE_TOP,
    CompactSegmentation,
    InputRegion,
)
from octviewer.segmentation.fluid import FluidScore
from octviewer.segmentation.preprocessing import INPUT_SHAPE, flatten_bscan
from octviewer.segmentation.result import BScanSegmentation

_MIN_SIGNAL = BACKGROUND_LEVEL + 12
"""The mean gray level from the ILM to the RPE's base, below which an A-scan shows no tissue."""
_MIN_RUN_COLUMNS = 12
_ROW_CENTERS = np.arange(INPUT_SHAPE[0], dtype=np.float32)[:, None] + 0.5


class SegmenterOutput(NamedTuple):
    fluid: FluidScore
    compact: CompactSegmentation


class Segmenter(BundleRunner[SegmentationBundle]):
    """Each method takes one batch of original images, with the B-scan's region in each."""

    def segment(self, images: Sequence[tuple[UInt8Array, CropRegion]]) -> list[BScanSegmentation]:
        return [output.compact.expand() for output in self.infer(images)]

    def infer(self, images: Sequence[tuple[UInt8Array, CropRegion]]) -> list[SegmenterOutput]:
        cropped = [crop.extract(image) for image, crop in images]
        flattened = [flatten_bscan(image) for image in cropped]
        batch = np.stack([network_input for network_input, _ in flattened])
        arrays = self.engine.run(batch[:, None].astype(np.float32))
        results = []
        for index, (image, crop) in enumerate(images):
            network_input, roi = flattened[index]
            outputs = {name: array[index] for name, array in arrays.items()}
            region = InputRegion((image.shape[0], image.shape[1]), crop, roi)
            restore_missed_ped(outputs, cropped[index], region)
            results.append(
                _postprocess(outputs, network_input, region, self.bundle.card.thresholds)
            )
        return results


def _postprocess(
    outputs: NamedArrays, network_input: UInt8Array, region: InputRegion, thresholds: Thresholds
) -> SegmenterOutput:
    boundaries = outputs["boundaries"].copy()
    ilm_error, bm_error = outputs["uncertainty"]
    boundaries[BM] = fit_bm(boundaries[BM], boundaries[RPE_BOTTOM], bm_error)
    # A dropped lesion's height goes to the layer above it.
    for top, bottom in ((OS_TIPS, RPE_TOP), (RPE_BOTTOM, BM)):
        is_lesion = _find_tall_runs(boundaries[bottom] - boundaries[top], thresholds)
        boundaries[top, ~is_lesion] = boundaries[bottom, ~is_lesion]
    # The error across a steep ILM, as in a macular hole, is far smaller than along the A-scan.
    ilm_relief = cv2.morphologyEx(boundaries[ILM, None], cv2.MORPH_GRADIENT, np.ones((1, 9)))[0]
    uncertainty = np.maximum(ilm_error / np.hypot(1, ilm_relief / 8), bm_error)
    is_valid = _find_valid_columns(boundaries, uncertainty, network_input, thresholds)
    ilm, bm = region.get_top(INPUT_SHAPE[1]) + region.row_height * boundaries[[ILM, BM]]
    is_valid &= (ilm > 0) & (bm < region.crop.height)  # else the retina is cut off

    irf_margin = _compute_irf_margin(outputs["irf_logits"], thresholds)
    is_irf = _find_pixels(boundaries[ILM], boundaries[OS_TIPS]) & is_valid & (irf_margin > 0)
    is_subretinal = _find_pixels(boundaries[OS_TIPS], boundaries[RPE_TOP]) & is_valid
    is_shrm = is_subretinal & (outputs["shrm_logits"] > 0)
    shrm_logits = None
    if is_shrm.any():
        is_near = cv2.dilate(is_subretinal.view(np.uint8), np.ones((5, 5)))
        shrm_logits = np.where(is_near, outputs["shrm_logits"], 0)  # a constant compresses well
    compact = CompactSegmentation.from_arrays(
        region, is_valid, boundaries, irf_margin if is_irf.any() else None, shrm_logits
    )
    if not is_valid.any():
        return SegmenterOutput(FluidScore(), compact)
    retina_area = float((boundaries[BM] - boundaries[ILM])[is_valid].mean()) * INPUT_SHAPE[1]
    irf_fraction = int(np.count_nonzero(is_irf)) / retina_area
    srf_fraction = int(np.count_nonzero(is_subretinal & ~is_shrm)) / retina_area
    fluid = FluidScore(
        irf_fraction / thresholds.clear_irf_fraction, srf_fraction / thresholds.clear_srf_fraction
    )
    return SegmenterOutput(fluid, compact)


def _find_pixels(top: Float32Array, bottom: Float32Array) -> BoolArray:
    return (top <= _ROW_CENTERS) & (bottom > _ROW_CENTERS)


def _find_tall_runs(heights: Float32Array, thresholds: Thresholds) -> BoolArray:
    """Return the columns of each run of nonzero height that reaches the minimum height."""
    is_tall = np.zeros(len(heights), bool)
    for run in find_runs(heights > 0.5):
        is_tall[run] = heights[run].max() >= thresholds.min_lesion_height
    return is_tall


def _compute_irf_margin(logits: Float32Array, thresholds: Thresholds) -> Float32Array:
    """Return the logits relative to the threshold, made negative in regions that are too small."""
    probability = thresholds.irf_probability
    margin = logits - np.float32(np.log(probability / (1 - probability)))
    if margin.max() > 0:
        _, labels, statistics, _ = cv2.connectedComponentsWithStats((margin > 0).view(np.uint8))
        is_small = statistics[:, cv2.CC_STAT_AREA] < thresholds.min_irf_area
        margin[is_small[np.asarray(labels, np.int32)]] = -1
    return margin


def _find_valid_columns(
    boundaries: Float32Array,
    uncertainty: Float32Array,
    network_input: UInt8Array,
    thresholds: Thresholds,
) -> BoolArray:
    """Exclude A-scans that are uncertain, have no signal, or cross the optic disc."""
    in_retina = _find_pixels(boundaries[ILM], boundaries[RPE_BOTTOM])
    signal = network_input.sum(axis=0, where=in_retina) / np.maximum(in_retina.sum(axis=0), 1)
    outer_retina = boundaries[RPE_BOTTOM] - boundaries[ILM + 1]
    measures = np.stack([uncertainty, signal, outer_retina]).astype(np.float32)
    uncertainty, signal, outer_retina = cv2.blur(measures, (9, 1))
    is_valid = (uncertainty < thresholds.max_uncertainty) & (signal > _MIN_SIGNAL)
    is_valid &= outer_retina > 2
    for run in find_runs(is_valid):
        is_valid[run] = run.stop - run.start >= _MIN_RUN_COLUMNS
    return is_valid
