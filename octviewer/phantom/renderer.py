"""Renders a phantom, recomputing only the stages whose inputs have changed."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.phantom import optics, speckle
from octviewer.phantom.ground_truth import GroundTruth, compute_ground_truth
from octviewer.phantom.parameters import (
    DisplayParameters,
    NoiseParameters,
    OpticsParameters,
    PhantomParameters,
    ScanParameters,
)
from octviewer.phantom.section import LAYERS
from octviewer.phantom.texture import generate_texture
from octviewer.phantom.tissue import (
    SlabStack,
    TissueMaps,
    build_section,
    build_slab_stack,
    rasterize_tissue,
)
from octviewer.physics.intensity import to_display
from octviewer.physics.intensity_model import IntensityModel


class Stage(StrEnum):
    """The stages of image formation. Each includes the previous ones."""

    REFLECTANCE = "reflectance"
    REFRACTION = "refraction"
    ATTENUATION = "attenuation"
    PSF = "PSF"
    SPECKLE = "speckle"


class Renderer:
    """Caches each stage's last result. Not thread-safe; do not modify the returned arrays."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[tuple[Any, ...], Any]] = {}

    def render_image(self, phantom: PhantomParameters) -> UInt8Array:
        inputs = self.render_intensity(phantom), self._get_noise_floor(phantom), phantom.display
        return self._compute_cached("image", _apply_display_transform, *inputs)

    def render_intensity(self, phantom: PhantomParameters) -> Float32Array:
        """Return the detected intensity on a linear scale."""
        signal = self._render_speckled_signal(phantom)
        gain = self._compute_cached(
            "gain", _compute_gain, phantom.scan, phantom.optics, phantom.noise
        )
        # Detector noise is uncorrelated between A-scans.
        noise = self._render_random_intensity(phantom, "noise", lateral_fwhm_px=0.1)
        floor = self._get_noise_floor(phantom)
        return self._compute_cached("intensity", _detect_intensity, signal, gain, noise, floor)

    def render_speckle(self, phantom: PhantomParameters) -> Float32Array:
        """Return the multiplicative speckle factor, which has a mean of 1."""
        lateral_px = phantom.optics.lateral_fwhm_um / phantom.scan.lateral_um
        developed = self._render_random_intensity(phantom, "speckle", lateral_px)
        return self._compute_cached(
            "blended speckle", _blend_speckle, developed, phantom.noise.speckle
        )

    def render_stage(self, phantom: PhantomParameters, stage: Stage) -> Float32Array:
        """Return the linear intensity after `stage`, without roll-off or detector noise."""
        match stage:
            case Stage.REFLECTANCE | Stage.REFRACTION:
                tissue = self._get_tissue_maps(phantom, refracted=stage == Stage.REFRACTION)
                unit = optics.UNIT_BACKSCATTER_PER_MM
                return self._compute_cached(stage, np.divide, tissue.backscatter_per_mm, unit)
            case Stage.ATTENUATION:
                tissue = self._get_tissue_maps(phantom)
                inputs = tissue, phantom.scan.axial_um, phantom.optics.passes
                return self._compute_cached(stage, optics.apply_attenuation, *inputs)
            case Stage.PSF:
                axial_px = phantom.optics.axial_fwhm_um / phantom.scan.axial_um
                lateral_px = phantom.optics.lateral_fwhm_um / phantom.scan.lateral_um
                signal = self.render_stage(phantom, Stage.ATTENUATION)
                return self._compute_cached(stage, optics.apply_psf, signal, axial_px, lateral_px)
            case Stage.SPECKLE:
                return self._render_speckled_signal(phantom)

    def render_stage_image(self, phantom: PhantomParameters, stage: Stage) -> UInt8Array:
        inputs = self.render_stage(phantom, stage), 0.0, phantom.display
        return self._compute_cached(f"{stage} image", _apply_display_transform, *inputs)

    def render_ground_truth(self, phantom: PhantomParameters) -> GroundTruth:
        inputs = self.get_slab_stack(phantom), self._get_tissue_maps(phantom), phantom.scan
        return self._compute_cached("ground truth", compute_ground_truth, *inputs)

    def get_slab_stack(self, phantom: PhantomParameters) -> SlabStack:
        scan = phantom.scan
        pose = phantom.pose
        eye = phantom.eye
        scan_line = scan.columns, scan.width_mm, pose.fovea_x_mm, pose.slice_y_mm
        thickness_um = {name: getattr(phantom.layers, name).thickness_um for name in LAYERS}
        anatomy = scan_line, phantom.seed, eye, thickness_um, phantom.pathology, phantom.lesion
        section = self._compute_cached("section", build_section, *anatomy)
        inputs = section, phantom.layers, phantom.materials, eye.pigment, pose
        return self._compute_cached("stack", build_slab_stack, *inputs)

    def _get_tissue_maps(self, phantom: PhantomParameters, *, refracted: bool = True) -> TissueMaps:
        texture = self._compute_cached(
            "texture", generate_texture, phantom.seed, phantom.pose.slice_y_mm
        )
        inputs = self.get_slab_stack(phantom), phantom.scan, texture, phantom.optics.specular
        rasterize = partial(rasterize_tissue, refracted=refracted)
        return self._compute_cached(f"tissue {refracted}", rasterize, *inputs)

    def _render_speckled_signal(self, phantom: PhantomParameters) -> Float32Array:
        factors = self.render_stage(phantom, Stage.PSF), self.render_speckle(phantom)
        return self._compute_cached(Stage.SPECKLE, np.multiply, *factors)

    def _render_random_intensity(
        self, phantom: PhantomParameters, name: str, lateral_fwhm_px: float
    ) -> Float32Array:
        scan = phantom.scan
        inputs = phantom.seed, f"{name} {phantom.take}", scan.rows, scan.columns
        field = self._compute_cached(f"{name} field", speckle.sample_complex_field, *inputs)
        axial_px = phantom.optics.axial_fwhm_um / scan.axial_um
        frame = self._compute_cached(
            f"{name} frame", speckle.compute_frame_intensity, field, axial_px, lateral_fwhm_px
        )
        return self._compute_cached(
            f"{name} average", speckle.average_frames, frame, phantom.noise.frames
        )

    def _get_noise_floor(self, phantom: PhantomParameters) -> Float32Array:
        return self._compute_cached("floor", _compute_noise_floor, phantom.scan, phantom.noise)

    def _compute_cached[*Inputs, Output](
        self, name: str, compute: Callable[[*Inputs], Output], *inputs: *Inputs
    ) -> Output:
        """Return `compute(*inputs)`, reusing the result under `name` if `inputs` are the same."""
        cached = self._cache.get(name)
        if cached is None or not all(map(_is_unchanged, cached[0], inputs)):
            cached = self._cache[name] = inputs, compute(*inputs)
        return cached[1]


def _is_unchanged(old: object, new: object) -> bool:
    return old is new if isinstance(old, np.ndarray) else old == new


def _blend_speckle(developed: Float32Array, fraction: float) -> Float32Array:
    return (
        developed if fraction == 1 else developed * np.float32(fraction) + np.float32(1 - fraction)
    )


def _compute_gain(
    scan: ScanParameters, optical: OpticsParameters, noise: NoiseParameters
) -> Float32Array:
    rows = optics.compute_depth_sensitivity(
        scan, optical.roll_off_db_per_mm, noise.snr_db, noise.snr_decay_per_row
    )
    return rows * optics.compute_vignetting(scan.columns, optical.vignetting_db)


def _compute_noise_floor(scan: ScanParameters, noise: NoiseParameters) -> Float32Array:
    return optics.db_to_linear(
        -noise.snr_db - noise.fall_db_per_mm * optics.get_row_depths_mm(scan)
    )


def _detect_intensity(
    signal: Float32Array, gain: Float32Array, noise: Float32Array, floor: Float32Array
) -> Float32Array:
    return np.asarray(cv2.accumulateProduct(signal, gain, noise * floor))


def _apply_display_transform(
    intensity: Float32Array, floor: Float32Array | float, display: DisplayParameters
) -> UInt8Array:
    normalized = intensity - floor * np.float32(display.floor_removed)
    normalized *= optics.db_to_linear(-display.white_db)
    image = to_display(normalized, IntensityModel(display.curve, display.range_db))
    return np.asarray(cv2.convertScaleAbs(image, alpha=255))
