"""A B-scan for a report, rendered with its lesions, boundaries, calipers and heatmap."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from octviewer.classification.results import BScanResult
from octviewer.core.arrays import UInt8Array
from octviewer.measurement.measurements import Measurements
from octviewer.preprocessing.crop import find_crop_region
from octviewer.preprocessing.retina import resample
from octviewer.presentation.colormaps import get_overlay_lut, to_color_indices
from octviewer.presentation.formatting import format_probability
from octviewer.presentation.label_layout import layout_labels
from octviewer.presentation.outlines import (
    LESION_STYLES,
    Color,
    LineStyle,
    draw_outlines,
    draw_styled_line,
    trace_outlines,
)
from octviewer.presentation.overlays import make_heatmap_overlay
from octviewer.presentation.scale_bar import ScaleBar, layout_scale_bar
from octviewer.segmentation.boundaries import BM, ILM
from octviewer.segmentation.fluid import find_clear_fluid
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Annotations, Caliper

_WHITE = (255, 255, 255)
_WHITE_LINE = LineStyle("", _WHITE)
_LEADER_LINE = LineStyle("", (150, 150, 150))
_LEGEND_LINE_PX = 52
_LONG_SIDE_PX = 900
_MARGIN_PX = 40
_FONT_SCALE = 0.9
_FOOTER_PX = 72
"""A strip below the B-scan, so that the scale bar and the legend cover no tissue."""
_FOOTER_MARGIN_PX = 12
_LABEL_HEIGHT_PX = 32
_LABEL_PADDING_PX = 4
_HEATMAP_OPACITY = 0.55


@dataclass(frozen=True, eq=False, kw_only=True)
class BScanFigure:
    result: BScanResult
    rgb: UInt8Array
    """With the boundaries, lesion outlines and calipers."""
    caption: str
    heatmap_rgb: UInt8Array | None
    """The same size as `rgb`."""
    heatmap_caption: str
    retina_rows: slice
    """The rows that contain the retina and the calipers."""

    def crop_depth(self, image: UInt8Array) -> UInt8Array:
        """Return `retina_rows` and the footer of `rgb` or `heatmap_rgb`."""
        return np.vstack([image[self.retina_rows], image[-_FOOTER_PX:]])

    def format_title(self) -> str:
        title = f"B-scan {self.result.bscan_index + 1} of {self.result.volume_info.bscan_count}"
        if prediction := self.result.prediction:
            title += f": {prediction.label}, {format_probability(prediction.confidence)}"
        if find_clear_fluid([self.result.fluid]):
            title += ", with fluid"
        return title


def render_bscan_figure(
    result: BScanResult, measurements: Measurements, annotations: Annotations
) -> BScanFigure:
    """Crops a scanner's export to the B-scan. `result` must have its pixels."""
    assert result.bscan is not None
    image = result.bscan.to_uint8()
    volume = measurements.volume
    crop = result.transform.crop if result.transform else find_crop_region(image)
    zoom = _LONG_SIDE_PX / max(crop.width, crop.height)
    size = round(crop.width * zoom), round(crop.height * zoom)
    rgb = np.repeat(resample(image[crop.slices], size)[..., None], 3, axis=2)

    def to_figure_coordinates(points: np.ndarray) -> np.ndarray:
        return (points - (crop.left, crop.top)) * zoom

    x_scale, y_scale = (zoom / um if um else 0 for um in (volume.lateral_um, volume.axial_um))
    scale_bar = layout_scale_bar(x_scale, y_scale, max_length_px=_FOOTER_PX - _FOOTER_MARGIN_PX)
    heatmap_rgb = None
    heatmap_caption = ""
    if overlay := make_heatmap_overlay(result):
        values = resample(resample(overlay.values, image.shape[::-1])[crop.slices], size)
        rgba = get_overlay_lut(overlay.kind).take(to_color_indices(values, overlay.scale), axis=0)
        alpha = rgba[..., 3] * np.float32(_HEATMAP_OPACITY / 255)
        blended = cv2.blendLinear(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgb, alpha, 1 - alpha)
        heatmap_rgb = _append_footer(np.asarray(blended, np.uint8), scale_bar, [])
        heatmap_caption = f"Brighter color: more {overlay.title[0].lower()}{overlay.title[1:]}"

    # A line over constant pixels could trace text that was masked.
    has_contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((7, 3), np.uint8)) > 0
    segmentation = _get_segmentation(measurements, result.bscan_index, image)
    traced = trace_outlines(segmentation, [ILM, BM, *LESION_STYLES], has_contrast)
    outlines = {name: points for name, points in traced.items() if np.isfinite(points).all(1).any()}
    draw_outlines(rgb, outlines, to_figure_coordinates)
    lesion_names = [name for name in LESION_STYLES if name in outlines]
    captions = ["Lines: ILM and Bruch’s membrane, where segmented"] if outlines else []
    if lesion_names:
        captions.append(f"Outlines: {', '.join(lesion_names)}")

    points = to_figure_coordinates(np.vstack(list(traced.values())))
    depths = points[np.isfinite(points[:, 1]), 1].tolist()
    if result.transform:
        roi = result.transform.roi
        tops = roi.get_top(np.linspace(0, 1, 9))
        depths += [tops.min() * len(rgb), (tops.max() + roi.height) * len(rgb)]

    calipers = annotations.get_calipers(result.bscan_index)
    lines = [to_figure_coordinates(np.array([item.start, item.end])) for item in calipers]
    depths = (depths or [0, len(rgb)]) + [y for line in lines for y in line[:, 1]]
    top = max(int(min(depths)) - _MARGIN_PX, 0)
    retina_rows = slice(top, min(int(max(depths)) + _MARGIN_PX, len(rgb)))
    texts = [
        format_caliper_number(caliper, annotations)
        + caliper.format_length(volume.axial_um, volume.lateral_um)
        for caliper in calipers
    ]
    _draw_calipers(rgb, lines, texts, retina_rows)
    return BScanFigure(
        result=result.drop_details(),
        rgb=_append_footer(rgb, scale_bar, lesion_names),
        caption=". ".join(captions),
        heatmap_rgb=heatmap_rgb,
        heatmap_caption=heatmap_caption,
        retina_rows=retina_rows,
    )


def format_caliper_number(caliper: Caliper, annotations: Annotations) -> str:
    """A prefix that links a figure's label to the caliper's name in the report's notes."""
    calipers = annotations.get_calipers()
    return f"({calipers.index(caliper) + 1}) " if len(calipers) > 1 else ""


def _get_segmentation(
    measurements: Measurements, bscan_index: int, image: UInt8Array
) -> BScanSegmentation:
    if measurements.lesions:
        return measurements.lesions.segmentations[bscan_index]
    if measurements.boundaries:
        return BScanSegmentation(measurements.boundaries[bscan_index], np.zeros_like(image))
    return BScanSegmentation.create_empty((image.shape[0], image.shape[1]))


def _draw_calipers(
    rgb: UInt8Array, lines: Sequence[np.ndarray], texts: Sequence[str], rows: slice
) -> None:
    """A label without room inside `rows` is omitted; the report's notes list every caliper."""
    sizes = [(_get_text_width(text) + 2 * _LABEL_PADDING_PX, _LABEL_HEIGHT_PX) for text in texts]
    positions = layout_labels(lines, sizes, (0, rows.start, rgb.shape[1], rows.stop))
    labels = []
    for line, text, size, position in zip(lines, texts, sizes, positions, strict=True):
        draw_styled_line(rgb, line, _WHITE_LINE)
        if position:
            draw_styled_line(rgb, position.leader, _LEADER_LINE)
            labels.append((text, position.corner.tolist(), size))
    for text, (x, y), (width, height) in labels:  # last, so that no line crosses a label
        rgb[y : y + height, x : x + width] = 0
        _draw_text(rgb, text, x + _LABEL_PADDING_PX, y + height - 2 * _LABEL_PADDING_PX, _WHITE)


def _append_footer(
    rgb: UInt8Array, scale_bar: ScaleBar | None, lesion_names: Sequence[str]
) -> UInt8Array:
    footer = np.zeros((_FOOTER_PX, *rgb.shape[1:]), np.uint8)
    baseline = _FOOTER_PX - _FOOTER_MARGIN_PX
    if scale_bar:
        points = scale_bar.points + np.array([_FOOTER_MARGIN_PX, baseline])
        draw_styled_line(footer, points, _WHITE_LINE)
        _draw_text(footer, scale_bar.label, int(points[-1, 0]) + 10, baseline, _WHITE)
    x = footer.shape[1]
    for name in reversed(lesion_names):
        style = LESION_STYLES[name]
        x -= _get_text_width(name) + _FOOTER_MARGIN_PX * 2
        _draw_text(footer, name, x, baseline, style.color)
        x -= _LEGEND_LINE_PX + _FOOTER_MARGIN_PX
        sample = np.array([(x, baseline - 9), (x + _LEGEND_LINE_PX, baseline - 9)])
        draw_styled_line(footer, sample, style)
    return np.vstack([rgb, footer])


def _get_text_width(text: str) -> int:
    return cv2.getTextSize(text, 0, _FONT_SCALE, 1)[0][0]


def _draw_text(rgb: UInt8Array, text: str, x: int, baseline: int, color: Color) -> None:
    cv2.putText(rgb, text, (x, baseline), 0, _FONT_SCALE, color, 1, cv2.LINE_AA)
