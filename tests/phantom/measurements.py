"""Measurements against the phantom's ground truth, for tests and benchmarks."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from octviewer.analysis.physics_maps import PhysicsMaps
from octviewer.phantom.fitting import FITTED_KEYS, iterate_fit
from octviewer.phantom.image_statistics import to_unit_range
from octviewer.phantom.parameters import PARAMETERS, replace_parameters
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eyes
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.pixels import build_bscan
from tests.support.segmentations import segment_phantom

MIN_THICKNESS_ROWS = 9


def compute_physics_maps(phantom):
    """Return the maps that Review computes from the 8-bit image, and the ground truth."""
    renderer = Renderer()
    image = renderer.render_image(phantom)
    maps = PhysicsMaps(
        build_bscan(image),
        find_crop_region(image),
        phantom.intensity_model,
        segment_phantom(phantom),
    )
    return maps, renderer.render_ground_truth(phantom)


def get_thick_layer_masks(ground_truth):
    """Mask each thick layer above the sclera, with a margin of two rows."""
    rows = np.arange(len(ground_truth.attenuation_per_mm))[:, None] + 0.5
    tops = list(ground_truth.boundaries.values())
    return {
        name: (top + 2 < rows) & (rows < bottom - 2)
        for name, top, bottom in zip(ground_truth.boundaries, tops, tops[1:], strict=False)
        if np.median(bottom - top) >= MIN_THICKNESS_ROWS
    }


def measure_attenuation_ratios(phantom):
    maps, ground_truth = compute_physics_maps(phantom)
    measured = np.isfinite(maps.attenuation)
    return {
        name: maps.attenuation[valid].mean() / ground_truth.attenuation_per_mm[valid].mean()
        for name, mask in get_thick_layer_masks(ground_truth).items()
        if (valid := mask & measured).any()
    }


def measure_speckle_ratios(phantom):
    """Return measured / theoretical contrast by layer, and the maximum along the boundaries."""
    maps, ground_truth = compute_physics_maps(phantom)
    ratio = maps.speckle / (phantom.noise.speckle / np.sqrt(phantom.noise.frames))
    columns = np.arange(ratio.shape[1])
    edges = [
        np.nanmean(ratio[top.astype(int) + offset, columns])
        for name, top in ground_truth.boundaries.items()
        for offset in (-2, 0, 2)
        if name != "sclera" and np.isfinite(ratio[top.astype(int) + offset, columns]).any()
    ]
    layers = {
        name: np.nanmean(ratio[mask]) for name, mask in get_thick_layer_masks(ground_truth).items()
    }
    return layers | {"edges": max(edges)}


def reset_scanner_parameters(eye, preset):
    """Return `eye` with another noise seed, and the preset's optics, noise and display."""
    return replace(eye, take=1, optics=preset.optics, noise=preset.noise, display=preset.display)


def measure_fit_errors(initial, target):
    """Return each fitted parameter's absolute error, before and after the fit."""
    fitted = list(iterate_fit(initial, to_unit_range(Renderer().render_image(target))))[-1].phantom
    return {
        key: [
            abs(parameter.get_value(estimate) - parameter.get_value(target))
            for estimate in (initial, fitted)
        ]
        for key, parameter in PARAMETERS.items()
        if key in FITTED_KEYS
    }


def count_predictions(classifier, preset, pathology, count, seed):
    """Count the predicted labels of random eyes, or the status where there is no prediction."""
    renderer = Renderer()
    eyes = sample_eyes(replace_parameters(preset, {"pathology": pathology}), count, seed)
    results = (classifier.predict([build_bscan(renderer.render_image(eye))])[0] for eye in eyes)
    return Counter(r.prediction.label if r.prediction else r.status.value for r in results)
