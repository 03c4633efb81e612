"""A volume's measurements, computed once for the window, the report, the commands and the API."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from octviewer.core.arrays import Float32Array
from octviewer.core.errors import InputError
from octviewer.measurement.continuity import (
    MIN_BSCAN_COUNT,
    MISSING_PIT_NOTE,
    find_order_error,
    find_pit_error,
)
from octviewer.measurement.etdrs import (
    RADII_MM,
    SECTOR_NAMES,
    Sector,
    compute_sector_means,
    compute_sector_volumes_nl,
)
from octviewer.measurement.fovea import find_fovea_mm
from octviewer.measurement.lesions import LESION_NAMES, Length, MacularHole, VolumeLesions
from octviewer.measurement.summary import CenterSource, MeasurementSummary, NamedValues
from octviewer.measurement.thickness import (
    LAYER_NAMES,
    HeightMaps,
    ThicknessMap,
    build_en_face_map,
    compute_thickness_um,
    get_scan_center_mm,
)
from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.scans.errors import ScanError
from octviewer.scans.geometry import calibrate_volume, covers_area, has_unverified_order
from octviewer.scans.signatures import Format
from octviewer.scans.volume import ScanLine, Volume
from octviewer.segmentation.boundaries import BM, ILM, LayerBoundaries, VolumeBoundaries
from octviewer.segmentation.result import BScanSegmentation

SectorValues = dict[Sector, float | None]
_MIN_VOLUME_COVERAGE = 0.5
"""Of each sector. A grid that is 0.8 mm off a 6 mm scan's center still has a macular volume."""
_DIAGONALS = np.sqrt(0.5) * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
GRID_SPOKES_MM = np.stack([RADII_MM[0] * _DIAGONALS, RADII_MM[-1] * _DIAGONALS], axis=1)
"""The endpoints of the ETDRS grid's four diagonals, relative to its center."""


class GridOffset(Struct, frozen=True):
    """The ETDRS grid's offset from the scan center, independent of the fundus image's origin."""

    right_mm: float
    down_mm: float


SCAN_CENTER = GridOffset(0, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements:
    """A value that cannot be measured is None, and a table of such values is empty.

    Values are computed on demand, so moving the grid with `dataclasses.replace` is cheap.
    """

    volume: Volume
    """With the entered geometry applied."""
    boundaries: VolumeBoundaries
    lesions: VolumeLesions | None = None
    """None if only the ILM and BM were segmented."""
    thickness_um: Float32Array | None = None
    """Retinal thickness by (B-scan, A-scan). None without an axial spacing and a common width."""
    thickness: ThicknessMap | None = None
    height_maps: HeightMaps | None = None
    fovea_offset: GridOffset | None = None
    """None if the fovea was not found."""
    center_offset: GridOffset = SCAN_CENTER
    is_center_unknown: bool = False
    """Whether the fovea's B-scans may be missing, so that no sector can be measured."""
    span: tuple[float, float] = (0, 1)
    """Where the B-scan starts and ends, as fractions of the image's width."""

    @property
    def has_grid(self) -> bool:
        return bool(self.thickness and self.volume.scan_lines)

    @property
    def center_mm(self) -> tuple[float, float]:
        x, y = get_scan_center_mm(get_scan_lines(self.volume))
        return x + self.center_offset.right_mm, y + self.center_offset.down_mm

    @property
    def center_source(self) -> CenterSource:
        if self.center_offset == self.fovea_offset:
            return CenterSource.FOVEA
        return CenterSource.SCAN if self.center_offset == SCAN_CENTER else CenterSource.MANUAL

    @cached_property
    def segmented_fraction(self) -> float:
        """The fraction of the A-scans that were measured."""
        rows = self.boundaries.rows
        ascan_count = sum(self.boundaries.widths) * (self.span[1] - self.span[0])
        return min(float(np.isfinite(rows[ILM] + rows[BM]).sum()) / max(ascan_count, 1), 1)

    @property
    def etdrs_um(self) -> NamedValues:
        """The mean thickness for each of `SECTOR_NAMES`, or None where it is unknown."""
        return self._name_sectors(self.compute_sectors())

    @property
    def macular_volume_mm3(self) -> float | None:
        """From the ILM to BM, inside the 6 mm circle. Gaps take the mean of their sector."""
        if not (self.thickness and self.has_grid) or self.is_center_unknown:
            return None
        means = compute_sector_means(self.thickness, self.center_mm, _MIN_VOLUME_COVERAGE)
        volumes_nl = [um * sector.area_mm2 for sector, um in means.items() if um is not None]
        return sum(volumes_nl) / 1000 if len(volumes_nl) == len(means) else None

    @cached_property
    def layers_um(self) -> dict[str, NamedValues]:
        """The mean thickness of each of `LAYER_NAMES`, by sector name."""
        return {
            name: self._name_sectors(sectors)
            for name in LAYER_NAMES
            if (sectors := self.compute_sectors(name))
        }

    @cached_property
    def fluid_nl(self) -> dict[str, NamedValues]:
        """The volume of each of `LESION_NAMES` by sector name, and in the whole scan as `total`."""
        volumes = {}
        for name in LESION_NAMES:
            if self.has_grid and (heights := self.get_map(name)):
                sectors = self._hide_unknown(compute_sector_volumes_nl(heights, self.center_mm))
                volumes[name] = {"total": heights.compute_volume_nl()} | self._name_sectors(sectors)
        return volumes

    @cached_property
    def drusen_nl(self) -> float | None:
        """The part of the total PED volume that is in narrow elevations."""
        lateral_um = self.volume.lateral_um
        if not (self.lesions and self.height_maps and self.has_grid and lateral_um):
            return None
        heights_px = self.lesions.get_drusen_heights_px(lateral_um)
        return self.height_maps.build_map(heights_px).compute_volume_nl()

    @property
    def max_ped_height(self) -> Length | None:
        return self.lesions.get_max_ped_height(self.volume.axial_um) if self.lesions else None

    @property
    def hole(self) -> MacularHole | None:
        return self.lesions.get_hole(self.volume.lateral_um) if self.lesions else None

    @property
    def lesion_area_px(self) -> dict[str, int]:
        """The cross-sectional area of each of `LESION_NAMES`, summed over the B-scans."""
        return self.lesions.get_total_areas_px() if self.lesions else {}

    @property
    def lesion_area_mm2(self) -> dict[str, float]:
        if not (self.volume.axial_um and self.volume.lateral_um):
            return {}
        pixel_mm2 = self.volume.axial_um * self.volume.lateral_um / 1e6
        return {name: area * pixel_mm2 for name, area in self.lesion_area_px.items()}

    def find_central_bscan(self) -> int:
        """Return the index of the B-scan that passes closest to the grid's center."""
        start, end = np.subtract(get_scan_lines(self.volume), self.center_mm).transpose(1, 2, 0)
        distances = np.abs(start[0] * end[1] - start[1] * end[0]) / np.hypot(*(end - start))
        return int(distances.argmin())

    def get_map(self, name: str) -> ThicknessMap | None:
        """Return the map of one of `LAYER_NAMES` or `LESION_NAMES`."""
        return self.height_maps.get_map(name) if self.height_maps else None

    def compute_sectors(self, layer: str | None = None) -> SectorValues:
        """Return the mean thickness of `layer` or the retina by position on screen, or {}.

        The upper and lower sectors are None until the B-scan order is known.
        """
        thickness = self.get_map(layer) if layer else self.thickness
        if not (thickness and self.has_grid):
            return {}
        return self._hide_unknown(compute_sector_means(thickness, self.center_mm))

    def to_summary(self) -> MeasurementSummary:
        has_grid = self.has_grid
        offset = self.center_offset
        down_mm = None if self.volume.is_order_assumed else offset.down_mm
        return MeasurementSummary(
            etdrs_um=self.etdrs_um,
            center=self.center_source if has_grid else None,
            center_mm=self.center_mm if has_grid else None,
            center_offset_mm=(offset.right_mm, down_mm) if has_grid else None,
            macular_volume_mm3=self.macular_volume_mm3,
            layers_um=self.layers_um,
            fluid_nl=self.fluid_nl,
            drusen_nl=self.drusen_nl,
            max_ped_height=self.max_ped_height,
            hole=self.hole,
            lesion_area_px=self.lesion_area_px,
            lesion_area_mm2=self.lesion_area_mm2,
            segmented_fraction=self.segmented_fraction,
        )

    def _hide_unknown(self, values: SectorValues) -> SectorValues:
        if self.is_center_unknown:
            return dict.fromkeys(values)
        if not self.volume.is_order_assumed:
            return values
        return values | {sector: None for sector in values if sector.side in ("up", "down")}

    def _name_sectors(self, values: SectorValues) -> NamedValues:
        laterality = self.volume.laterality
        by_name = {sector.get_name(laterality): value for sector, value in values.items()}
        return {name: by_name.get(name) for name in SECTOR_NAMES}


def measure_volume(
    volume: Volume,
    segmentations: Iterable[BScanSegmentation | LayerBoundaries],
    *,
    center_offset: GridOffset | None = None,
    **entered_geometry: Any,
) -> Measurements:
    """Measure `volume`, as read from its file. `entered_geometry` goes to `calibrate_volume`.

    `segmentations` has one item for each B-scan, or none before they are available. Results are
    cached by item, so replace an edited one instead of modifying it. Without `center_offset`, the
    grid is centered on the fovea, or on the scan if the fovea is not found.
    """
    items = list(segmentations)
    with_masks = [item for item in items if isinstance(item, BScanSegmentation)]
    lesions = VolumeLesions(with_masks) if items and len(with_masks) == len(items) else None
    stacked = VolumeBoundaries.stack(
        item.boundaries if isinstance(item, BScanSegmentation) else item for item in items
    )
    columns = slice(None)
    span = (0.0, 1.0)
    if stacked and (crop := _find_export_crop(volume)):
        columns = crop.slices[1]
        span = crop.left / volume.width, (crop.left + crop.width) / volume.width
        volume = replace(volume, width=crop.width)
    is_order_unverified = has_unverified_order(volume)
    volume = calibrate_volume(volume, **entered_geometry)
    thickness_um = thickness_map = None
    if volume.axial_um and len(set(stacked.widths)) == 1:
        thickness_um = compute_thickness_um(stacked, volume.axial_um)[:, columns]
        if is_order_unverified and (order_error := find_order_error(thickness_um)):
            volume = _append_note(volume, order_error)
        elif covers_area(volume):
            with suppress(InputError):  # The scan lines are neither parallel nor radial.
                thickness_map = build_en_face_map(thickness_um, get_scan_lines(volume))
    height_maps = fovea_offset = inner_retina = None
    if lesions and thickness_map and volume.axial_um:
        scan_lines = get_scan_lines(volume)
        height_maps = HeightMaps(stacked, lesions.heights_px, volume.axial_um, columns, scan_lines)
        if volume.scan_lines:
            inner_retina = height_maps.build_map(lesions.inner_retina_px)
            fovea_offset = _find_fovea_offset(inner_retina, get_scan_center_mm(scan_lines))
    measurements = Measurements(
        volume=volume,
        boundaries=stacked,
        lesions=lesions,
        thickness_um=thickness_um,
        thickness=thickness_map,
        height_maps=height_maps,
        fovea_offset=fovea_offset,
        center_offset=center_offset or fovea_offset or SCAN_CENTER,
        span=span,
    )
    # A separate file can be lost without a trace in the numbering.
    if inner_retina and volume.format == Format.STACK and volume.bscan_count >= MIN_BSCAN_COUNT:
        return _verify_pit(measurements, inner_retina, has_center=center_offset is not None)
    return measurements


def _verify_pit(
    measurements: Measurements, inner_retina: ThicknessMap, *, has_center: bool
) -> Measurements:
    """Withhold the values that would be wrong if B-scans were missing from the foveal pit."""
    if (offset := measurements.fovea_offset) is None:
        volume = _append_note(measurements.volume, MISSING_PIT_NOTE)
        return replace(measurements, volume=volume, is_center_unknown=not has_center)
    fovea_mm = replace(measurements, center_offset=offset).center_mm
    if pit_error := find_pit_error(inner_retina, fovea_mm):
        volume = _append_note(measurements.volume, pit_error)
        return replace(measurements, volume=volume, thickness=None, height_maps=None)
    return measurements


def _append_note(volume: Volume, note: str) -> Volume:
    return replace(volume, notes=(*volume.notes, note))


def get_scan_lines(volume: Volume) -> tuple[ScanLine, ...]:
    """Return the volume's scan lines, or else a raster on the unit square, for display only."""
    if volume.scan_lines:
        return volume.scan_lines
    lines = tuple(ScanLine((0, y), (1, y)) for y in np.linspace(0, 1, volume.bscan_count).tolist())
    return lines[::-1] if volume.bottom_first else lines


def _find_fovea_offset(
    inner_retina: ThicknessMap, scan_center_mm: tuple[float, float]
) -> GridOffset | None:
    fovea_mm = find_fovea_mm(inner_retina, scan_center_mm)
    return GridOffset(*np.subtract(fovea_mm, scan_center_mm).tolist()) if fovea_mm else None


def _find_export_crop(volume: Volume) -> CropRegion | None:
    """Return the B-scan's region if the images have other content beside it, such as a fundus."""
    if volume.scan_lines or volume.lateral_um:
        return None
    for quarter in (1, 2, 3):
        with suppress(ScanError):
            bscan = volume.read_bscan(volume.bscan_count * quarter // 4)
            crop = find_crop_region(bscan.to_uint8())
            is_export = bscan.intensity_scale is None and crop.width < 0.9 * bscan.shape[1]
            return crop if is_export else None
    return None
