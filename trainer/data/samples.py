"""Training samples: real B-scans, and the synthetic images that a recipe mixes in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from octviewer.core.arrays import UInt8Array
from octviewer.networks.settings import INPUT_FAULTS
from octviewer.phantom.parameters import MAX_SEED, Pathology, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eye
from octviewer.preprocessing.retina import (
    BACKGROUND_LEVEL,
    RetinaRoi,
    find_retina_roi,
    normalize_intensity,
    resample,
)
from octviewer.preprocessing.transform import Preprocessing, preprocess_bscan
from octviewer.scans.pixels import build_bscan
from trainer.data.ood_samples import generate_ood_image
from trainer.recipe import Recipe

MASK_STRIDE = 2
_SCANNER_PRESETS = ("spectralis", "optovue", "cirrus")
_SIMULATED_FINDINGS: dict[str, str] = {Pathology.OTHER: "ERM"}


@dataclass(frozen=True)
class Sample:
    image: UInt8Array
    """As `preprocess_bscan` returns it."""
    roi: RetinaRoi
    label: str = ""
    """Empty if the sample has no classification target."""
    finding: str = ""
    is_oct: bool = True
    input_fault: str = ""
    mask: UInt8Array | None = None
    """Lesion coverage from 0 to 255, on the network input's grid at `MASK_STRIDE`."""
    is_simulated: bool = False
    """If true, `mask` is ground truth. Otherwise it is an estimate."""


def generate_ood_sample(real: Sequence[Sample], recipe: Recipe, rng: Generator) -> Sample:
    source = real[int(rng.integers(len(real)))]
    image = generate_ood_image(source.image, rng)
    return Sample(*_preprocess_like(image, source, recipe.preprocessing), is_oct=False)


def generate_faulty_sample(real: Sequence[Sample], recipe: Recipe, rng: Generator) -> Sample:
    """A real B-scan with one of `INPUT_FAULTS`. Only an upside-down one keeps its label."""
    source, other = (real[index] for index in rng.integers(len(real), size=2).tolist())
    fault = str(rng.choice(INPUT_FAULTS))
    label = finding = ""
    if fault == "upside_down":
        image = source.image[::-1]
        label = source.label
        finding = source.finding
    elif fault == "stacked":
        image = np.vstack([source.image, other.image])
    else:
        width = source.image.shape[1]
        crop_width = round(width * rng.uniform(0.17, 0.32))
        left = rng.integers(width - crop_width + 1)
        image = source.image[:, left : left + crop_width]
    image, roi = _preprocess_like(image, source, recipe.preprocessing)
    return Sample(image, roi, label, finding, input_fault=fault)


def list_simulated_labels(recipe: Recipe) -> list[str]:
    """The recipe's labels that the phantom renders, without those that name a label group."""
    labels = recipe.labels
    return [name for name in labels.names if name in Pathology and name not in labels.families]


def generate_simulated_sample(recipe: Recipe, rng: Generator) -> Sample:
    """A phantom B-scan whose label is independent of its scanner preset."""
    label = str(rng.choice(list_simulated_labels(recipe)))
    preset = load_preset(str(rng.choice(_SCANNER_PRESETS)))
    values = {
        "pathology": label,
        "lesion.severity": rng.uniform(0.25, 1),
        "scan.width_mm": rng.uniform(5, 9),
        "noise.frames": max(preset.noise.frames * np.exp(rng.uniform(-1.5, 1)), 1),
        "variation.lesion": 1.4,
        "variation.eye": 1.4,
    }
    if label != Pathology.MH and rng.random() < 0.3:  # off the fovea, and through the lesion
        values["pose.slice_y_mm"] = values["lesion.y_mm"] = rng.uniform(-1.5, 1.5)
    eye = sample_eye(replace_parameters(preset, values), int(rng.integers(MAX_SEED)), values)
    renderer = Renderer()
    preprocessing = recipe.preprocessing
    image, transform = preprocess_bscan(build_bscan(renderer.render_image(eye)), preprocessing)
    lesions = renderer.render_ground_truth(eye).masks["any"][transform.crop.slices]
    top, left = (int(side) for side in transform.padding)
    size = (image.shape[1] - 2 * left, image.shape[0] - 2 * top)
    mask = np.pad(resample(lesions * np.uint8(255), size), ((top, top), (left, left)))
    mask = shrink_mask(preprocessing.sample_input(mask, transform.roi) > 2 * BACKGROUND_LEVEL)
    finding = _SIMULATED_FINDINGS.get(label, "")
    return Sample(image, transform.roi, label, finding, mask=mask, is_simulated=True)


def shrink_mask(mask: np.ndarray) -> UInt8Array:
    """Convert a mask from 0 to 1 on the network input's grid to the layout of `Sample.mask`."""
    height, width = (side // MASK_STRIDE for side in mask.shape)
    return resample((255 * mask).astype(np.uint8), (width, height))


def _preprocess_like(
    image: UInt8Array, source: Sample, preprocessing: Preprocessing
) -> tuple[UInt8Array, RetinaRoi]:
    height, width = source.image.shape
    image = resample(np.ascontiguousarray(image), (width, height))
    if not preprocessing.follow_retina:
        return image, RetinaRoi()
    image = normalize_intensity(image)
    return image, find_retina_roi(image)
