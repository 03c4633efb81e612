"""Fits the phantom's pose, optics, noise and display parameters to a real B-scan."""

from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Self

import cv2
import numpy as np
from numpy.polynomial import polynomial
from scipy.ndimage import median_filter, uniform_filter1d

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.core.errors import InputError
from octviewer.phantom.image_statistics import compute_histogram, to_unit_range
from octviewer.phantom.parameters import (
    PARAMETERS,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.renderer import Renderer
from octviewer.physics.intensity_model import DisplayTransform
from octviewer.scans.volume import BScan, Laterality, Volume

_STEP_SIZES = {
    "display.white_db": 0.4,
    "display.range_db": 0.8,
    "display.floor_removed": 0.02,
    "noise.snr_db": 0.5,
    "noise.fall_db_per_mm": 0.4,
    "noise.frames": 0.6,
    "noise.speckle": 0.04,
    "optics.roll_off_db_per_mm": 0.6,
    "optics.vignetting_db": 0.6,
    "optics.axial_fwhm_um": 0.4,
    "optics.lateral_fwhm_um": 1.0,
    "pose.depth_um": 5.0,
    "eye.thickness": 0.02,
    "eye.choroid": 0.08,
    "eye.pigment": 0.12,
}
"""Finite-difference steps, each just visible. Late stages come first, to reuse cached stages."""
FITTED_KEYS = (*_STEP_SIZES, "pose.tilt_deg", "pose.curvature_per_mm")
"""The numeric parameters that a fit may change, besides the scan geometry."""
_DISPLAY_TRANSFORMS = (DisplayTransform.FOURTH_ROOT, DisplayTransform.LOG, DisplayTransform.HEYEX)
_MAX_ITERATIONS = 12
MAX_FIT_STEPS = (len(_DISPLAY_TRANSFORMS) + 1) * _MAX_ITERATIONS
_REGULARIZATION = 0.2
_SPECKLE_WEIGHT = 12
_LAGS = ((0, 1), (0, 2), (0, 4), (1, 0), (2, 0), (4, 0))


@dataclass(frozen=True)
class FitResult:
    phantom: PhantomParameters
    rms_error: float
    """The root mean square feature residual, on a gray scale from 0 to 1."""


@dataclass(frozen=True)
class AcquisitionMetadata:
    """The values that a scan file specifies, which are used instead of being fitted."""

    axial_um: float | None = None
    lateral_um: float | None = None
    display_transform: DisplayTransform | None = None

    @classmethod
    def from_bscan(cls, volume: Volume, bscan: BScan) -> Self:
        """A B-scan with linear intensities is also displayed with the HEYEX transform."""
        transform = DisplayTransform.HEYEX if bscan.intensity_scale else None
        return cls(volume.axial_um, volume.lateral_um, transform)


def iterate_fit(
    phantom: PhantomParameters,
    image: Float32Array,
    fixed_keys: Collection[str] = (),
    metadata: AcquisitionMetadata | None = None,
) -> Generator[FitResult]:
    """Yield the best fit after each iteration. The pathology and the layer table are not fitted.

    `image` ranges from 0 to 1, with NaN for masked pixels.
    """
    if np.isfinite(image).mean() < 0.25 or np.nanstd(image) < 0.01:
        raise InputError("the image is blank: there is nothing to fit")
    renderer = Renderer()
    metadata = metadata or AcquisitionMetadata()

    def render(candidate: PhantomParameters) -> Float32Array:
        return to_unit_range(renderer.render_image(candidate))

    def apply_values(candidate: PhantomParameters, values: dict[str, float]) -> PhantomParameters:
        free = {
            key: PARAMETERS[key].clamp(round(value, 4))
            for key, value in values.items()
            if key not in fixed_keys
        }
        return replace_parameters(candidate, free)

    # Without a pixel spacing, the image is assumed to span the preset's depth and width.
    rows, columns = image.shape
    depth_um = phantom.scan.axial_um * phantom.scan.rows
    geometry = {"scan.axial_um": metadata.axial_um or depth_um / rows}
    if metadata.lateral_um:
        geometry["scan.width_mm"] = metadata.lateral_um * columns / 1000
    if metadata.display_transform and "display.curve" not in fixed_keys:
        phantom = replace_parameters(phantom, {"display.curve": metadata.display_transform})
    phantom = replace_parameters(phantom, {"scan.rows": rows, "scan.columns": columns})
    phantom = apply_values(phantom, geometry)
    rpe_rows = _estimate_rpe_rows(image)
    for _ in range(2):
        shift_rows = rpe_rows - _estimate_rpe_rows(render(phantom))
        phantom = apply_values(phantom, _estimate_pose(phantom, shift_rows))

    # Each image is flattened along its own RPE, or a shape mismatch would be fitted as blur.
    valid = np.isfinite(image)
    axial_um = phantom.scan.axial_um
    target = _create_feature_extractor(valid, rpe_rows, axial_um)(image)
    simulated_rpe_rows = _estimate_rpe_rows(render(phantom))
    extract_features = _create_feature_extractor(valid, simulated_rpe_rows, axial_um)

    def compute_differences(candidate: PhantomParameters) -> np.ndarray:
        return extract_features(render(candidate)) - target

    if "eye.side" not in fixed_keys:
        eyes = (replace_parameters(phantom, {"eye.side": side}) for side in Laterality)
        phantom = min(eyes, key=lambda eye: np.nanvar(compute_differences(eye)))

    best = None
    is_transform_known = metadata.display_transform or "display.curve" in fixed_keys
    alternatives = () if is_transform_known else _DISPLAY_TRANSFORMS
    for transform in dict.fromkeys((phantom.display.curve, *alternatives)):
        unused = () if transform == DisplayTransform.LOG else ("display.range_db",)
        keys = [key for key in _STEP_SIZES if key not in (*fixed_keys, *unused)]
        initial = replace_parameters(phantom, {"display.curve": transform})
        fits = _minimize_residuals(initial, keys, lambda x: np.nan_to_num(compute_differences(x)))
        for fit in fits:
            best = fit if best is None or fit.rms_error < best.rms_error else best
            yield best


def _minimize_residuals(
    phantom: PhantomParameters,
    keys: list[str],
    compute_residuals: Callable[[PhantomParameters], np.ndarray],
) -> Iterator[FitResult]:
    """Run Levenberg–Marquardt. The noise seed is fixed, so the residuals are smooth."""
    step_sizes = np.array([_STEP_SIZES[key] for key in keys])
    minima = np.array([PARAMETERS[key].minimum for key in keys])
    maxima = np.array([PARAMETERS[key].maximum for key in keys])

    def get_values(candidate: PhantomParameters) -> np.ndarray:
        return np.array([PARAMETERS[key].get_value(candidate) for key in keys], float)

    def apply_steps(steps: np.ndarray) -> PhantomParameters:
        stepped = np.clip(values + steps * step_sizes, minima, maxima).tolist()
        changed = compress(zip(keys, stepped, strict=True), steps)
        return replace_parameters(phantom, {key: round(value, 4) for key, value in changed})

    def compute_cost(candidate: PhantomParameters, errors: np.ndarray) -> float:
        offsets = (get_values(candidate) - initial_values) / step_sizes
        return errors @ errors + penalty * np.sum(offsets**2)

    initial_values = get_values(phantom)
    residuals = compute_residuals(phantom)
    damping = 0.02
    for _ in range(_MAX_ITERATIONS):
        values = get_values(phantom)
        # Regularization holds undetermined parameters near the start. It scales with the residuals.
        penalty = _REGULARIZATION * np.mean(residuals**2)
        cost = compute_cost(phantom, residuals)
        signs = np.where(values + step_sizes <= maxima, 1, -1)
        differences = [compute_residuals(apply_steps(step)) - residuals for step in np.diag(signs)]
        jacobian = np.reshape(differences, (len(keys), len(residuals))) * signs[:, None]
        descent = -(jacobian @ residuals + penalty * ((values - initial_values) / step_sizes))
        is_free = values != np.where(descent > 0, maxima, minima)
        hessian = jacobian @ jacobian.T * np.outer(is_free, is_free)
        for _ in range(5):
            damped = hessian + np.diag(damping * np.diag(hessian) + penalty + 1e-9)
            trial = apply_steps(np.clip(np.linalg.solve(damped, descent * is_free), -12, 12))
            trial_residuals = compute_residuals(trial)
            improvement = 1 - compute_cost(trial, trial_residuals) / (cost + 1e-12)
            if improvement > 0:
                phantom = trial
                residuals = trial_residuals
                damping /= 5
                break
            damping *= 8
        yield FitResult(phantom, float(np.sqrt(np.mean(residuals**2))))
        if improvement < 0.005:
            return


def _estimate_rpe_rows(image: Float32Array) -> np.ndarray:
    """Return each column's row of the deepest hyperreflective band, which is the RPE."""
    rows, columns = image.shape
    smooth = cv2.blur(np.nan_to_num(image), (columns // 32 | 1, rows // 100 | 1))
    background = np.median(smooth)
    brightest = smooth.max(axis=0)
    bright = smooth >= background + 0.7 * (brightest - background)
    deepest = rows - 1.0 - bright[::-1].argmax(axis=0)
    return uniform_filter1d(median_filter(deepest, columns // 6), columns // 12, mode="nearest")


def _estimate_pose(phantom: PhantomParameters, shift_rows: np.ndarray) -> dict[str, float]:
    """Return the pose that best shifts the retina by `shift_rows` in each column."""
    x = np.linspace(-0.5, 0.5, len(shift_rows))
    weights = None
    for _ in range(4):  # reweighting makes the fit robust to the optic disc and to elevations
        parabola = polynomial.polyfit(x, shift_rows, 2, w=weights)
        weights = 1 / np.hypot(1, (shift_rows - polynomial.polyval(x, parabola)) / 4)
    pose = phantom.pose
    width_mm = phantom.scan.width_mm
    depth_mm, tilt_mm, sag_mm = parabola * phantom.scan.axial_um / 1000
    return {
        "pose.depth_um": pose.depth_um + 1000 * depth_mm,
        "pose.tilt_deg": pose.tilt_deg + np.degrees(tilt_mm / width_mm),
        "pose.curvature_per_mm": pose.curvature_per_mm - 2 * sag_mm / width_mm**2,
    }


def _create_feature_extractor(
    valid: BoolArray, rpe_rows: np.ndarray, axial_um: float
) -> Callable[[Float32Array], np.ndarray]:
    """Return a function of an image: depth profiles, speckle by depth zone, gray-level CDF.

    No feature depends on the speckle realization. One with too few valid pixels is NaN.
    """
    rows, columns = valid.shape
    depth_um = (np.arange(rows)[:, None] - rpe_rows) * axial_um
    edges_um = np.r_[-2000:-400:100, -400:160:12, 160:2000:60]
    thirds = np.arange(columns) * 3 // columns
    bin_index = (np.searchsorted(edges_um, depth_um) * 3 + thirds)[valid]
    bin_counts = np.bincount(bin_index, minlength=3 * len(edges_um) + 3)
    bin_weights = np.where(bin_counts > 50, 1 / np.maximum(bin_counts, 1), np.nan)
    zone = np.searchsorted([-700, -380, -230, 30, 300, 600], depth_um).astype(np.uint8)
    zone[cv2.erode(valid.view(np.uint8), np.ones((9, 9))) == 0] = 255
    zones = [(zone[:-4:2, :-4] == index).view(np.uint8) for index in range(7)]
    weights = np.array([_SPECKLE_WEIGHT if mask.sum() > 500 else np.nan for mask in zones])

    def extract_features(image: Float32Array) -> np.ndarray:
        valid_pixels = image[valid]
        profile = np.bincount(bin_index, valid_pixels, len(bin_weights)) * bin_weights
        shifted = (image[dy : rows - 4 + dy : 2, dx:][:, : columns - 4] for dy, dx in _LAGS)
        differences = (cv2.absdiff(image[:-4:2, :-4], other) for other in shifted)
        speckle = weights * [
            [cv2.mean(difference, mask)[0] for mask in zones] for difference in differences
        ]
        cdf = np.cumsum(compute_histogram(valid_pixels[::3]))
        return np.r_[profile, speckle.ravel(), cdf[:-1:2]]

    return extract_features
