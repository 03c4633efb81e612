"""The ground truth of a simulated B-scan: layer boundaries, lesion masks and attenuation."""

from dataclasses import dataclass

import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.phantom.parameters import ScanParameters
from octviewer.phantom.section import LAYERS, NEUROSENSORY_LAYERS, LesionType
from octviewer.phantom.tissue import SlabStack, TissueMaps

_FLUID_TYPES = (
    LesionType.INTRARETINAL_FLUID,
    LesionType.SUBRETINAL_FLUID,
    LesionType.SUB_RPE_FLUID,
)


@dataclass(frozen=True)
class GroundTruth:
    boundaries: dict[str, Float32Array]
    """By layer name: its top in each column, in rows from the top edge of the image."""
    masks: dict[str, BoolArray]
    """By `LesionType`, for the types present. The unions `fluid` and `any` are always included."""
    attenuation_per_mm: Float32Array


def compute_ground_truth(stack: SlabStack, tissue: TissueMaps, scan: ScanParameters) -> GroundTruth:
    bottoms_um = stack.compute_bottom_depths_um(scan.reference_index)
    bottoms = (bottoms_um / scan.axial_um).astype(np.float32)
    boundaries = {name: bottoms[stack.find_first_slab(name) - 1] for name in LAYERS}
    is_neurosensory = [slab.material in NEUROSENSORY_LAYERS for slab in stack.slabs]
    is_hole = stack.thickness_um[is_neurosensory].sum(axis=0) == 0
    for name in NEUROSENSORY_LAYERS:  # in a full-thickness hole, the boundaries lie on the RPE
        boundaries[name] = np.where(is_hole, boundaries["RPE"], boundaries[name])

    row_centers = np.arange(scan.rows, dtype=np.float32)[:, None] + 0.5
    masks = {name: np.zeros((scan.rows, scan.columns), bool) for name in ("any", "fluid")}
    for index, slab in enumerate(stack.slabs):
        if slab.lesion_type is None:
            continue
        mask = (bottoms[index - 1] <= row_centers) & (row_centers < bottoms[index])
        if mask.any():
            masks[slab.lesion_type.value] = mask | masks.get(slab.lesion_type, False)
            masks["any"] |= mask
            if slab.lesion_type in _FLUID_TYPES:
                masks["fluid"] |= mask
    return GroundTruth(boundaries, masks, tissue.mu_per_mm)
