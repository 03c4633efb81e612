"""The measurements on a volume's report page: key values, en face maps and the sector table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from reportlab.platypus import Flowable

from octviewer.export.pdf_document import (
    BODY,
    CAPTION,
    MUTED_COLOR,
    RULE_COLOR,
    Graphic,
    TextStyle,
    build_heading,
)
from octviewer.export.pdf_fonts import BOLD_FONT
from octviewer.measurement.etdrs import RADII_MM, SECTOR_NAMES
from octviewer.measurement.measurements import GRID_SPOKES_MM, Measurements
from octviewer.measurement.summary import NamedValues
from octviewer.presentation.en_face import (
    EnFaceImage,
    render_fluid_map,
    render_layer_map,
    render_thickness_map,
)
from octviewer.presentation.measurement_text import (
    MISSING_VALUE,
    format_findings,
    format_layer_name,
    format_volume_nl,
)
from octviewer.scans.volume import FundusImage, ScanPattern

MAP_SIZE_MM = 41.5
MAP_HEIGHT_MM = MAP_SIZE_MM + 6.5
"""With the color bar."""
KEY_VALUES_WIDTH_MM = 60
SECTOR_TABLE_WIDTH_MM = 87
_KEY_VALUE_ROW_MM = 4.4
_TABLE_ROW_MM = 3.45
_TABLE_COLUMN_MM = 6.7
_SCAN_LINE_COLOR = "#5cc8ff"


def build_key_values(measurements: Measurements) -> list[Flowable]:
    findings = format_findings(measurements)

    def paint(graphic: Graphic) -> None:
        for index, (title, value) in enumerate(findings, 1):
            baseline = index * _KEY_VALUE_ROW_MM - 1.2
            graphic.draw_text(0, baseline, title, BODY)
            style = TextStyle(font=BOLD_FONT, anchor=1)
            graphic.draw_text(KEY_VALUES_WIDTH_MM, baseline, value, style)

    table = Graphic(KEY_VALUES_WIDTH_MM, len(findings) * _KEY_VALUE_ROW_MM, paint)
    return [*build_heading("MEASUREMENTS"), table] if findings else []


def build_maps(measurements: Measurements) -> list[list[Flowable]]:
    """Return a cell for the ETDRS grid and for each map that is available."""
    areas_px = measurements.lesion_area_px
    has_only_ped = areas_px.get("PED") and not (areas_px["IRF"] or areas_px["SRF"])
    lesion_title = "PED HEIGHT" if has_only_ped else "FLUID HEIGHT (IRF + SRF)"
    lesion_names = ["PED"] if has_only_ped else ["IRF", "SRF"]
    images = {
        "RETINAL THICKNESS": render_thickness_map(measurements),
        lesion_title: render_fluid_map(measurements, lesion_names),
        "GCL+IPL THICKNESS": render_layer_map(measurements, "GCL_IPL"),
    }
    cells = [
        _build_map_cell(title, partial(_paint_map, image, measurements))
        for title, image in images.items()
        if image
    ]
    if measurements.has_grid:
        cells.insert(0, _build_map_cell("ETDRS GRID, µm", partial(_paint_sectors, measurements)))
    return cells


def build_fundus(
    fundus: FundusImage, measurements: Measurements, bscan_indices: Sequence[int]
) -> list[Flowable]:
    paint = partial(_paint_fundus, fundus, measurements, bscan_indices)
    return [*build_heading("FUNDUS"), Graphic(MAP_SIZE_MM, MAP_SIZE_MM, paint)]


def build_sector_table(measurements: Measurements) -> list[Flowable]:
    """Layer thickness, and the volume of each lesion that is present."""
    if not measurements.layers_um:
        return []
    rows = [["", *SECTOR_NAMES]]
    for name, values in measurements.layers_um.items():
        rows.append([f"{format_layer_name(name)}, µm", *_format_row(values, _format_thickness)])
    for name, values in measurements.fluid_nl.items():
        if values["total"]:
            rows.append([f"{name}, nL", *_format_row(values, format_volume_nl)])

    def paint(graphic: Graphic) -> None:
        for row_index, (title, *cells) in enumerate(rows):
            bottom = (row_index + 1) * _TABLE_ROW_MM
            style = TextStyle(6.5) if row_index else TextStyle(6.5, MUTED_COLOR)
            graphic.draw_text(0, bottom - 0.9, title, style)
            for column_index, cell in enumerate(cells, 1):
                x = SECTOR_TABLE_WIDTH_MM - (len(cells) - column_index) * _TABLE_COLUMN_MM
                graphic.draw_text(x, bottom - 0.9, cell, replace(style, anchor=1))
            if row_index in (0, len(measurements.layers_um)):
                graphic.fill_rect(0, bottom, SECTOR_TABLE_WIDTH_MM, 0.15, RULE_COLOR)

    table = Graphic(SECTOR_TABLE_WIDTH_MM, len(rows) * _TABLE_ROW_MM, paint)
    return [*build_heading("LAYERS AND LESIONS BY SECTOR"), table]


def _format_row(values: NamedValues, format_value: Callable[[float | None], str]) -> list[str]:
    return [format_value(values[sector]) for sector in SECTOR_NAMES]


def _format_thickness(thickness_um: float | None) -> str:
    return MISSING_VALUE if thickness_um is None else f"{thickness_um:.0f}"


def _build_map_cell(title: str, paint: Callable[[Graphic], None]) -> list[Flowable]:
    return [*build_heading(title), Graphic(MAP_SIZE_MM, MAP_HEIGHT_MM, paint)]


def _paint_fundus(
    fundus: FundusImage, measurements: Measurements, bscan_indices: Sequence[int], graphic: Graphic
) -> None:
    volume = measurements.volume
    size = np.array(fundus.size_mm or fundus.image.shape[::-1])
    scale = MAP_SIZE_MM / size.max()
    graphic.draw_image(np.zeros(2), size * scale, fundus.image)
    if not (volume.scan_lines and fundus.size_mm):
        return
    for order, index in enumerate(bscan_indices):
        start, end = np.clip(volume.scan_lines[index], 0, size) * scale
        if volume.pattern == ScanPattern.CIRCLE:
            graphic.draw_circle(end, float(np.hypot(*start - end)), _SCAN_LINE_COLOR)
        else:
            graphic.draw_line(start, end, _SCAN_LINE_COLOR)
        if volume.bscan_count > 1:
            # At alternate ends, so that the numbers of adjacent B-scans do not overlap.
            anchor = order % 2
            x, y = (start, end)[anchor]
            style = TextStyle(6, _SCAN_LINE_COLOR, BOLD_FONT, anchor)
            graphic.draw_text(x, max(y - 0.7, 2), str(index + 1), style)


def _paint_map(image: EnFaceImage, measurements: Measurements, graphic: Graphic) -> None:
    map_start, map_end = np.reshape(image.extent_mm, (2, 2))
    center = np.array(measurements.center_mm)
    grid_radius = RADII_MM[-1] if measurements.has_grid else 0
    origin = np.minimum(map_start, center - grid_radius)
    scale = MAP_SIZE_MM / (np.maximum(map_end, center + grid_radius) - origin).max()
    graphic.draw_image((map_start - origin) * scale, (map_end - map_start) * scale, image.rgba)
    if measurements.has_grid:
        _paint_grid(graphic, (center - origin) * scale, scale, RULE_COLOR)
    color_bar = np.repeat(image.colormap[None, 1:], 8, axis=0)
    graphic.draw_image(np.array([0, MAP_SIZE_MM + 1.5]), np.array([MAP_SIZE_MM, 1.5]), color_bar)
    low, high = image.scale.low, image.scale.high
    ticks = {0: f"{low:g}", 0.5: f"{image.scale.midpoint:.0f}", 1: f"{high:g} µm"}
    for anchor, text in ticks.items():
        style = replace(CAPTION, anchor=anchor)
        graphic.draw_text(anchor * MAP_SIZE_MM, MAP_HEIGHT_MM - 0.5, text, style)


def _paint_sectors(measurements: Measurements, graphic: Graphic) -> None:
    center = np.full(2, MAP_SIZE_MM / 2)
    scale = MAP_SIZE_MM / 2 / RADII_MM[-1]
    _paint_grid(graphic, center, scale, MUTED_COLOR)
    for sector, mean_um in measurements.compute_sectors().items():
        x, y = center + np.multiply(sector.label_position_mm, scale)
        style = TextStyle(7, font=BOLD_FONT, anchor=0.5)
        graphic.draw_text(x, y + 0.2, _format_thickness(mean_um), style)
        name = sector.get_name(measurements.volume.laterality) or ""
        graphic.draw_text(x, y + 2.3, name, TextStyle(5, MUTED_COLOR, anchor=0.5))
    graphic.draw_text(0, MAP_HEIGHT_MM - 0.5, "Circles of 1, 3 and 6 mm", CAPTION)


def _paint_grid(graphic: Graphic, center: np.ndarray, scale: float, color: str) -> None:
    for radius in RADII_MM:
        graphic.draw_circle(center, radius * scale, color)
    for start, end in center + GRID_SPOKES_MM * scale:
        graphic.draw_line(start, end, color)
