"""Finding the ILM and Bruch's membrane without a network.

De-identification and the evaluation of heatmaps use it, since neither may depend on a model. The
segmenter uses it under a PED that is too wide for the network.
"""

import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.volume import BScan, Volume
from octviewer.segmentation.boundaries import BM, ILM, LayerBoundaries
from octviewer.segmentation.classical.layers import (
    find_ilm_errors,
    is_retina,
    trace_bm,
    trace_ilm,
    trace_rpe,
)
from octviewer.segmentation.classical.reflectance import normalize_reflectance

_TYPICAL_DEPTH_UM = 1900
_TYPICAL_THICKNESS_UM = 280
_MAX_THICKNESS_RATIO = 4
"""No retina is this many times thicker or thinner than typical along most of a B-scan."""
_MIN_SIDE_PX = 32


def segment_bscan(bscan: BScan, volume: Volume) -> LayerBoundaries:
    """Return the boundaries in the coordinates of the whole image.

    An image without a scanner's metadata may be an export: black on white, or with a fundus image
    and a footer. It is cropped and inverted first.
    """
    image = bscan.to_uint8()
    if bscan.intensity_scale or volume.scan_lines:
        return find_boundaries(image, volume.axial_um)
    crop = find_crop_region(image)
    boundaries = LayerBoundaries.create_empty(image.shape[1])
    for name, rows in find_boundaries(crop.extract(image), volume.axial_um).rows.items():
        boundaries[name][crop.slices[1]] = rows + crop.top
    return boundaries


def find_boundaries(image: UInt8Array, axial_um: float | None = None) -> LayerBoundaries:
    """Segment a cropped image with bright tissue.

    Without `axial_um`, the pixel spacing is estimated from the thickness of the retina.
    """
    assumed_um = axial_um or _TYPICAL_DEPTH_UM / len(image)
    boundaries = _trace_boundaries(image, assumed_um)
    thickness_px = boundaries.bm - boundaries.ilm
    thickness_px = thickness_px[thickness_px > 0]
    if not thickness_px.size:
        return boundaries
    ratio = assumed_um * float(np.quantile(thickness_px, 0.25)) / _TYPICAL_THICKNESS_UM
    if not 1 / _MAX_THICKNESS_RATIO < ratio < _MAX_THICKNESS_RATIO:
        return LayerBoundaries.create_empty(image.shape[1])
    if axial_um or 0.7 < ratio < 1.4:
        return boundaries
    return _trace_boundaries(image, assumed_um / ratio)


def _trace_boundaries(image: UInt8Array, axial_um: float) -> LayerBoundaries:
    width = image.shape[1]
    if min(image.shape) < _MIN_SIDE_PX or not (bscan := normalize_reflectance(image, axial_um)):
        return LayerBoundaries.create_empty(width)
    ilm, ilm_valid = trace_ilm(bscan)
    rpe = trace_rpe(bscan.image, ilm)
    ilm_valid &= ~find_ilm_errors(bscan, ilm, rpe)
    bm, bm_valid = trace_bm(bscan, ilm, rpe)
    if not is_retina(bscan, ilm, rpe, ilm_valid & bm_valid):
        return LayerBoundaries.create_empty(width)
    return LayerBoundaries(
        {
            ILM: bscan.to_image_coordinates(ilm, ilm_valid, width),
            BM: bscan.to_image_coordinates(bm, bm_valid, width),
        }
    )
