"""Color-mapped en face images of a volume, for the window and the reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.core.errors import InputError
from octviewer.measurement.en_face import Extent
from octviewer.measurement.etdrs import SECTORS
from octviewer.measurement.lesions import LESION_NAMES
from octviewer.measurement.measurements import Measurements, SectorValues, get_scan_lines
from octviewer.measurement.thickness import LAYER_NAMES, build_en_face_map
from octviewer.physics.attenuation import to_per_mm
from octviewer.presentation.colormaps import get_opaque_lut, to_color_indices
from octviewer.presentation.measurement_text import format_layer_name
from octviewer.presentation.overlays import ColorScale
from octviewer.scans.geometry import covers_area

_THICKNESS_SCALE_UM = ColorScale(150, 550)
_LAYER_SCALES_UM = {"GCL_IPL": ColorScale(0, 120), "ONL": ColorScale(0, 160)}
_DEFAULT_LAYER_SCALE_UM = ColorScale(0, 80)
_LESION_SCALE_UM = ColorScale(3, 300, logarithmic=True)
"""Fixed, so that visits compare. Logarithmic, so that a thin film is visible beside a dome."""


class EnFaceKind(StrEnum):
    """The member for a lesion class or a layer has its name."""

    THICKNESS = "Thickness"
    FLUID = "Fluid (IRF + SRF)"
    FUNDUS = "Fundus"
    IRF = "IRF height"
    SRF = "SRF height"
    SHRM = "SHRM height"
    PED = "PED height"
    RNFL = "RNFL thickness"
    GCL_IPL = "GCL+IPL thickness"
    INL = "INL thickness"
    OPL = "OPL thickness"
    ONL = "ONL thickness"
    PHOTORECEPTORS = "Photoreceptor thickness"
    RPE = "RPE thickness"
    INTENSITY = "En face intensity"
    ATTENUATION = "En face attenuation"
    HEATMAP = "En face heatmap"

    @property
    def lesion_names(self) -> tuple[str, ...]:
        """The lesion classes that the map sums."""
        if self == EnFaceKind.FLUID:
            return EnFaceKind.IRF.name, EnFaceKind.SRF.name
        return (self.name,) if self.name in LESION_NAMES else ()

    @property
    def has_grid(self) -> bool:
        return self != EnFaceKind.FUNDUS and self not in _PROJECTION_KINDS


_PROJECTION_KINDS = (EnFaceKind.INTENSITY, EnFaceKind.ATTENUATION, EnFaceKind.HEATMAP)
"""In the order of `VolumeAnalysis.en_face`."""


@dataclass(frozen=True, eq=False)
class EnFaceImage:
    rgba: UInt8Array
    extent_mm: Extent
    title: str
    scale: ColorScale
    colormap: UInt8Array


def render_thickness_map(measurements: Measurements) -> EnFaceImage | None:
    if (thickness := measurements.thickness) is None:
        return None
    title = "ILM to Bruch’s membrane (µm)"
    return _apply_colormap(
        thickness.values_um, thickness.extent_mm, title, _THICKNESS_SCALE_UM, cv2.COLORMAP_VIRIDIS
    )


def render_layer_map(measurements: Measurements, name: str) -> EnFaceImage | None:
    """`name` is one of `LAYER_NAMES`."""
    if (thickness := measurements.get_map(name)) is None:
        return None
    title = f"{format_layer_name(name)} thickness (µm)"
    scale = _LAYER_SCALES_UM.get(name, _DEFAULT_LAYER_SCALE_UM)
    return _apply_colormap(
        thickness.values_um, thickness.extent_mm, title, scale, cv2.COLORMAP_VIRIDIS
    )


def render_fluid_map(
    measurements: Measurements, names: Sequence[str] = ("IRF", "SRF")
) -> EnFaceImage | None:
    """The summed height of the lesions `names`. Unsegmented A-scans are transparent."""
    maps = list(filter(None, map(measurements.get_map, names)))
    if not maps:
        return None
    heights_um = np.sum([heights.values_um for heights in maps], axis=0)
    title = f"{' + '.join(names)} height (µm)"
    return _apply_colormap(
        heights_um, maps[0].extent_mm, title, _LESION_SCALE_UM, cv2.COLORMAP_INFERNO
    )


def render_en_face(
    kind: EnFaceKind, projections: Float32Array | None, measurements: Measurements
) -> EnFaceImage | None:
    """None for `FUNDUS`, which has no overlay, and if the data for `kind` is unavailable."""
    if kind == EnFaceKind.THICKNESS:
        return render_thickness_map(measurements)
    if kind.lesion_names:
        return render_fluid_map(measurements, kind.lesion_names)
    if kind.name in LAYER_NAMES:
        return render_layer_map(measurements, kind.name)
    volume = measurements.volume
    if kind == EnFaceKind.FUNDUS or projections is None or not covers_area(volume):
        return None
    rows = projections[_PROJECTION_KINDS.index(kind)]
    start, stop = (round(fraction * rows.shape[1]) for fraction in measurements.span)
    rows = rows[:, start:stop]
    if kind == EnFaceKind.ATTENUATION and volume.axial_um:
        rows = to_per_mm(rows, volume.axial_um)
    if not np.isfinite(rows).any():
        return None
    try:
        en_face = build_en_face_map(rows, get_scan_lines(volume))
    except InputError:
        return None
    low, high = np.nanquantile(rows, [0.005, 0.995]).tolist()
    scale = ColorScale(low, max(high, low + 1e-9))
    attenuation_title = f"Mean apparent attenuation (1/{'mm' if volume.axial_um else 'pixel'})"
    style = {
        EnFaceKind.INTENSITY: ("Mean retinal intensity", scale, None),
        EnFaceKind.ATTENUATION: (attenuation_title, scale, cv2.COLORMAP_PLASMA),
        EnFaceKind.HEATMAP: ("Evidence of disease (relative)", ColorScale(), cv2.COLORMAP_INFERNO),
    }[kind]
    return _apply_colormap(en_face.values_um, en_face.extent_mm, *style)


def compute_grid_values(kind: EnFaceKind, measurements: Measurements) -> SectorValues:
    """Each sector's volume in nL on a lesion map, or else its mean thickness in µm."""
    if not kind.lesion_names:
        return measurements.compute_sectors(kind.name if kind.name in LAYER_NAMES else None)
    values: SectorValues = {}
    for sector in SECTORS if measurements.fluid_nl else ():
        sector_name = sector.get_name(measurements.volume.laterality) or ""
        volumes = [measurements.fluid_nl[name].get(sector_name) for name in kind.lesion_names]
        values[sector] = None if None in volumes else sum(filter(None, volumes))
    return values


def _apply_colormap(
    values: Float32Array, extent_mm: Extent, title: str, scale: ColorScale, colormap: int | None
) -> EnFaceImage:
    lut = get_opaque_lut(colormap)
    return EnFaceImage(lut[to_color_indices(values, scale)], extent_mm, title, scale, lut)
