"""Exact segmentations of the phantom, without rendering an image or running a network."""

from functools import cache
from pathlib import Path

import numpy as np

from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.section import NEUROSENSORY_LAYERS, LesionType
from octviewer.phantom.volumes import get_bscan_positions_mm
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import ScanPattern, Volume, build_raster_lines
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

_LAYERS_BELOW_BOUNDARIES = ("RNFL", "GCL", "INL", "OPL", "ONL", "EZ", "IZ", "RPE", "BM", "choroid")


def segment_phantom(parameters):
    """Return the ground truth of one B-scan as a BScanSegmentation."""
    scan = parameters.scan
    stack = Renderer().get_slab_stack(parameters)
    bottoms = stack.compute_bottom_depths_um(scan.reference_index) / scan.axial_um
    tops = [bottoms[stack.find_first_slab(layer) - 1] for layer in _LAYERS_BELOW_BOUNDARIES]
    rows = dict(zip(BOUNDARY_CLASSES, tops, strict=True))
    is_neurosensory = [slab.material in NEUROSENSORY_LAYERS for slab in stack.slabs]
    is_hole = stack.thickness_um[is_neurosensory].sum(axis=0) == 0

    centers = np.arange(scan.rows)[:, None] + 0.5
    lesions = np.zeros((scan.rows, scan.columns), np.uint8)
    subretinal_heights = ped_heights = 0
    for index, slab in enumerate(stack.slabs):
        if not (lesion := _classify_slab(slab)):
            continue
        top, bottom = bottoms[index - 1 : index + 1]
        lesions[(top <= centers) & (centers < bottom) & ~is_hole] = lesion
        if lesion == SegmentationClass.PED:
            ped_heights = ped_heights + bottom - top
        elif lesion != SegmentationClass.IRF:
            subretinal_heights = subretinal_heights + bottom - top
    rows["RPE_TOP"] = rows["OS_TIPS"] + subretinal_heights
    rows["RPE_BOTTOM"] = rows["BM"] - ped_heights
    for name in list(rows)[: list(rows).index("RPE_TOP")]:
        rows[name] = np.where(is_hole, rows["RPE_TOP"], rows[name])
    boundaries = {name: positions.astype(np.float32) for name, positions in rows.items()}
    return BScanSegmentation(LayerBoundaries(boundaries), lesions)


@cache
def simulate_segmented_volume(pathology="NORMAL", bscan_count=25, fovea_mm=(0, 0), **overrides):
    """Return a right eye's 6 mm raster and a tuple of its segmentations, which are shared.

    `fovea_mm` is the fovea's offset to the right of and below the scan center. `overrides` are
    phantom parameters. An image is rendered only when it is read.
    """
    values = {"pathology": pathology, "scan.columns": 256, "pose.fovea_x_mm": fovea_mm[0]}
    phantom = replace_parameters(load_preset(), values | overrides)
    bscans = [
        replace_parameters(phantom, {"pose.slice_y_mm": y_mm - fovea_mm[1], "take": index})
        for index, y_mm in enumerate(get_bscan_positions_mm(phantom, bscan_count))
    ]
    scan = phantom.scan
    slice_um = 1000 * scan.width_mm / max(bscan_count - 1, 1)
    volume = Volume(
        Path("phantom"),
        "phantom",
        bscan_count,
        scan.columns,
        scan.rows,
        lambda index: build_bscan(Renderer().render_image(bscans[index])),
        laterality=phantom.eye.side,
        axial_um=scan.axial_um,
        lateral_um=scan.lateral_um,
        pattern=ScanPattern.VOLUME if bscan_count > 1 else ScanPattern.LINE,
        scan_lines=build_raster_lines(scan.columns, bscan_count, scan.lateral_um, slice_um),
    )
    return volume, tuple(map(segment_phantom, bscans))


def erase_columns(segmentation, columns):
    """Return a copy in which the A-scans `columns` are not segmented."""
    rows = {name: positions.copy() for name, positions in segmentation.boundaries.rows.items()}
    for positions in rows.values():
        positions[columns] = np.nan
    lesions = segmentation.lesions.copy()
    lesions[:, columns] = 0
    return BScanSegmentation(LayerBoundaries(rows), lesions)


def _classify_slab(slab):
    if slab.lesion_type == LesionType.INTRARETINAL_FLUID:
        return SegmentationClass.IRF
    if slab.lesion_type and slab.layer == "IZ":
        is_solid = slab.lesion_type == LesionType.NEOVASCULAR
        return SegmentationClass.SHRM if is_solid else SegmentationClass.SRF
    return SegmentationClass.PED if slab.lesion_type and slab.layer == "RPE" else None
