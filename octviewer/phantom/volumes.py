"""Simulated volumes: a square raster of parallel B-scans, and its fundus image."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from msgspec.structs import replace

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.phantom.parameters import (
    MAX_SEED,
    DisplayParameters,
    NoiseParameters,
    OpticsParameters,
    PhantomParameters,
    ScanParameters,
    replace_parameters,
)
from octviewer.phantom.renderer import Renderer


def get_bscan_positions_mm(phantom: PhantomParameters, count: int) -> np.ndarray:
    """Return `count` positions from superior to inferior, centered on the fovea."""
    return (np.arange(count) - (count - 1) / 2) / max(count - 1, 1) * phantom.scan.width_mm


def get_volume_bscans(phantom: PhantomParameters, count: int) -> list[PhantomParameters]:
    """Return the parameters of the raster's B-scans, each with a different noise seed."""
    return [
        replace_parameters(
            phantom, {"pose.slice_y_mm": y_mm, "take": (phantom.take + number) % MAX_SEED}
        )
        for number, y_mm in enumerate(get_bscan_positions_mm(phantom, count), 1)
    ]


def render_fundus(phantom: PhantomParameters, size: int = 256) -> UInt8Array:
    """Render each A-scan's integrated intensity, over the square of `get_volume_bscans`."""
    return assemble_fundus_image(list(render_fundus_rows(phantom, size)))


def render_fundus_rows(phantom: PhantomParameters, size: int = 256) -> Iterator[Float32Array]:
    renderer = Renderer()
    for bscan in get_volume_bscans(replace_parameters(phantom, {"scan.columns": size}), size):
        stack = renderer.get_slab_stack(bscan)
        mu = phantom.optics.passes * np.maximum(stack.mu_per_mm, 1e-9)
        optical_depth = mu * np.maximum(stack.thickness_um, 0) / 1000
        transmittance = np.exp(optical_depth - np.cumsum(optical_depth, axis=0))
        slab_signals = stack.backscatter_per_mm / mu * transmittance * -np.expm1(-optical_depth)
        yield slab_signals.sum(axis=0)


def assemble_fundus_image(rows: Sequence[Float32Array]) -> UInt8Array:
    intensity = cv2.GaussianBlur(np.array(rows), (0, 0), 0.6)
    return np.asarray(cv2.convertScaleAbs(intensity, alpha=140 / max(np.median(intensity), 1e-12)))


def get_fundus_parameters(phantom: PhantomParameters) -> PhantomParameters:
    """Reset the parameters that do not affect the fundus image, to use as a cache key."""
    return replace(
        phantom,
        take=0,
        pose=replace(phantom.pose, slice_y_mm=0),
        scan=ScanParameters(width_mm=phantom.scan.width_mm),
        optics=OpticsParameters(passes=phantom.optics.passes),
        noise=NoiseParameters(),
        display=DisplayParameters(),
    )
