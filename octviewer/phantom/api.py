"""The phantom's public functions, exported as `octviewer.simulate` and `octviewer.fit_phantom`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.core.errors import InputError
from octviewer.phantom.fitting import AcquisitionMetadata, FitResult, iterate_fit
from octviewer.phantom.ground_truth import GroundTruth
from octviewer.phantom.parameters import PARAMETERS, PhantomParameters, replace_parameters
from octviewer.phantom.presets import DEFAULT_PRESET, load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eyes
from octviewer.preprocessing.masking import extract_masked_image
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import Volume

Preset = str | Path | PhantomParameters


@dataclass(frozen=True, eq=False)
class Simulation:
    image: UInt8Array
    ground_truth: GroundTruth
    parameters: PhantomParameters
    """Passing these to `simulate` as `preset`, with no `seed`, reproduces `image`."""


def simulate(
    pathology: str | None = None,
    seed: int | None = None,
    preset: Preset = DEFAULT_PRESET,
    overrides: Mapping[str, object] | None = None,
) -> Simulation:
    """Render one B-scan and its ground truth. Raises InputError for an invalid argument.

    `preset` is a shipped preset's name, a preset file or a `PhantomParameters`. `overrides` maps
    parameter keys to values, as `--set` does. A `seed` samples the same random eye as
    `octviewer simulate --seed`, with the overrides fixed. Without one, the preset is not varied.
    """
    parameters, fixed_keys = _resolve_parameters(preset, pathology, overrides or {})
    if seed is not None:
        (parameters,) = sample_eyes(parameters, 1, PARAMETERS["seed"].parse_value(seed), fixed_keys)
    renderer = Renderer()
    image = renderer.render_image(parameters)
    return Simulation(image, renderer.render_ground_truth(parameters), parameters)


def fit_phantom(
    scan: Volume | np.ndarray,
    *,
    bscan_index: int | None = None,
    pathology: str | None = None,
    preset: Preset = DEFAULT_PRESET,
    overrides: Mapping[str, object] | None = None,
) -> FitResult:
    """Fit the pose, optics, noise and display parameters to a B-scan, as `octviewer fit` does.

    `scan` is a 2-D image, or a volume, of which `bscan_index` defaults to the central B-scan.
    The fit starts from `preset`, and keeps `overrides` fixed. Pass the result's `phantom` to
    `simulate` as `preset`. Raises InputError for an invalid argument or a blank image.
    """
    initial, fixed_keys = _resolve_parameters(preset, pathology, overrides or {})
    if isinstance(scan, np.ndarray):
        if scan.ndim != 2:
            raise InputError(f"scan has shape {scan.shape}: expected a 2-D image or a Volume")
        bscan = build_bscan(scan)
        metadata = None
    else:
        index = scan.bscan_count // 2 if bscan_index is None else bscan_index
        if not 0 <= index < scan.bscan_count:
            last = scan.bscan_count - 1
            raise InputError(f"bscan_index is {index}: the allowed range is 0 to {last}")
        bscan = scan.read_bscan(index)
        metadata = AcquisitionMetadata.from_bscan(scan, bscan)
    return list(iterate_fit(initial, extract_masked_image(bscan), fixed_keys, metadata))[-1]


def _resolve_parameters(
    preset: Preset, pathology: str | None, overrides: Mapping[str, object]
) -> tuple[PhantomParameters, set[str]]:
    """Return the preset with the other arguments applied, and the full keys of `overrides`."""
    parameters = preset if isinstance(preset, PhantomParameters) else load_preset(preset)
    parameters = replace_parameters(parameters, overrides)
    if pathology is not None:
        parameters = replace_parameters(parameters, {"pathology": pathology})
    return parameters, {PARAMETERS.find(key).key for key in overrides}
