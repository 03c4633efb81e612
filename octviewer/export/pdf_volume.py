"""The report's page for one volume."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import numpy as np
from reportlab.lib.units import mm
from reportlab.platypus import AnchorFlowable, Flowable, HRFlowable, Spacer

from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult, Status
from octviewer.core.arrays import UInt8Array
from octviewer.export.pdf_document import (
    BODY,
    CAPTION,
    CONTENT_WIDTH_MM,
    DETAIL,
    RULE_COLOR,
    TEXT_COLOR,
    TITLE,
    Graphic,
    PlainText,
    TextStyle,
    build_columns,
    build_heading,
)
from octviewer.export.pdf_fonts import BOLD_FONT
from octviewer.export.pdf_measurements import (
    KEY_VALUES_WIDTH_MM,
    MAP_SIZE_MM,
    SECTOR_TABLE_WIDTH_MM,
    build_fundus,
    build_key_values,
    build_maps,
    build_sector_table,
)
from octviewer.export.volume_report import VolumeReport, format_item_path
from octviewer.presentation.bscan_figure import BScanFigure
from octviewer.presentation.formatting import (
    format_date,
    format_headline,
    format_patient,
    format_probability,
    format_review,
    format_visit,
)
from octviewer.presentation.measurement_text import format_center
from octviewer.presentation.worklist import get_corrected_label

_GAP_MM = 4
_MIN_FIGURE_ROW_MM = 48
_PROBABILITIES_WIDTH_MM = 50
_MAX_PATIENT_LENGTH = 300
_BAR_COLOR = "#1a6fb0"
_BAR_BACKGROUND_COLOR = "#e6eaee"
_WARNING_COLOR = "#9a6700"


def build_volume_section(
    report: VolumeReport, labels: Labels, number: int | None = None
) -> list[Flowable]:
    """`number` is the volume's row in the worklist table, if the report has one."""
    section = [AnchorFlowable(str(number)), *_build_header(report, number)]
    section.append(_build_summary(report, labels))
    if notes := report.format_notes():
        section += [*build_heading("NOTES"), PlainText("\n".join(notes), TextStyle(8))]
    sector_table = build_sector_table(report.measurements) if report.measurements else []
    rows = _build_map_rows(report, sector_table)
    if report.figures:
        reserved_mm = sum(row.wrap(CONTENT_WIDTH_MM * mm, np.inf)[1] for row in rows) / mm
        figure_row = _FigureRow(report.figures, reserved_mm, has_heatmaps=not sector_table)
        section += [Spacer(0, _GAP_MM * mm), figure_row]
    return section + rows


def _build_summary(report: VolumeReport, labels: Labels) -> Flowable:
    """The measurements, the findings and the probabilities, side by side."""
    key_values = build_key_values(report.measurements) if report.measurements else []
    probabilities = _build_probabilities(report.item.prediction.key_result, labels)
    left_mm = KEY_VALUES_WIDTH_MM + 2 * _GAP_MM if key_values else 0
    findings_mm = CONTENT_WIDTH_MM - left_mm - _GAP_MM - _PROBABILITIES_WIDTH_MM
    return build_columns(
        [key_values, _build_findings(report, labels), [], probabilities],
        [left_mm, findings_mm, _GAP_MM, _PROBABILITIES_WIDTH_MM],
    )


def _build_map_rows(report: VolumeReport, sector_table: list[Flowable]) -> list[Flowable]:
    """With `sector_table`, a second row holds it, the fundus image and the key heatmap."""
    if (measurements := report.measurements) is None:
        return []
    maps = build_maps(measurements)
    rows = []
    images = []
    if report.fundus:
        bscan_indices = [figure.result.bscan_index for figure in report.figures]
        images.append(build_fundus(report.fundus, measurements, bscan_indices))
    first_row = maps if sector_table else maps + images
    if first_row:
        rows.append(_build_row(first_row, [MAP_SIZE_MM] * len(first_row)))
    if maps:
        placement = format_center(measurements) if measurements.has_grid else "Not to scale"
        rows.append(PlainText(f"{placement}. White: not scanned or not segmented", CAPTION))
    if sector_table:
        if report.figures and (heatmap := _build_heatmap(report.figures[0])):
            images.append(heatmap)
        widths_mm = [SECTOR_TABLE_WIDTH_MM] + [MAP_SIZE_MM] * len(images)
        rows.append(_build_row([sector_table, *images], widths_mm))
    return rows


def _build_row(cells: Sequence[list[Flowable]], widths_mm: Sequence[float]) -> Flowable:
    spaced_cells = [item for cell in cells for item in (cell, [])]
    spaced_widths_mm = [item for width in widths_mm for item in (width, _GAP_MM)]
    return build_columns(spaced_cells[:-1], spaced_widths_mm[:-1])


def _build_heatmap(figure: BScanFigure) -> list[Flowable]:
    if figure.heatmap_rgb is None:
        return []
    return [
        *build_heading(f"HEATMAP, B-SCAN {figure.result.bscan_index + 1}"),
        _tile_images([figure.heatmap_rgb[figure.retina_rows]], MAP_SIZE_MM, MAP_SIZE_MM - 8),
        PlainText(figure.heatmap_caption, CAPTION),
    ]


def _build_header(report: VolumeReport, number: int | None) -> list[Flowable]:
    patient = visit = file_format = ""
    if report.measurements:
        volume = report.measurements.volume
        patient = format_patient(volume.patient)[:_MAX_PATIENT_LENGTH]
        visit = format_visit(volume.laterality, volume.acquisition_date)
        file_format = volume.format
    title = PlainText(f"OCT report {number or ''}", TITLE)
    source = filter(None, (format_item_path(report.item) if patient else "", file_format))
    return [
        build_columns([title, PlainText(visit, TextStyle(11, anchor=1))], [80, 98]),
        PlainText(patient or format_item_path(report.item), TextStyle(10)),
        PlainText(" · ".join(source), DETAIL),
        HRFlowable(width="100%", thickness=0.6, color=RULE_COLOR, spaceBefore=2 * mm),
    ]


def _build_findings(report: VolumeReport, labels: Labels) -> list[Flowable]:
    """A reviewer's correction comes before the prediction."""
    prediction = report.item.prediction
    annotations = report.item.annotations
    review = format_review(annotations)
    if annotations.reviewed_at:
        review += f", on {format_date(date.fromtimestamp(annotations.reviewed_at))}"
    message = prediction.message[:1].upper() + prediction.message[1:]
    if corrected_label := get_corrected_label(prediction, annotations.review):
        return [
            *build_heading("REVIEWER"),
            PlainText(corrected_label, TextStyle(14, font=BOLD_FONT)),
            PlainText(labels.meanings.get(corrected_label, "")),
            PlainText(review, DETAIL),
            *build_heading("MODEL PREDICTION"),
            PlainText(f"{format_headline(prediction)}\n{message}"),
        ]
    color = _WARNING_COLOR if prediction.status == Status.UNSURE else TEXT_COLOR
    review_style = TextStyle(9, _WARNING_COLOR, BOLD_FONT) if annotations.outdated_review else BODY
    return [
        *build_heading("MODEL PREDICTION"),
        PlainText(format_headline(prediction), TextStyle(14, color, BOLD_FONT)),
        PlainText(labels.meanings.get(prediction.label or "", "")),
        PlainText(message, DETAIL),
        *build_heading("REVIEWER"),
        PlainText(review, review_style),
    ]


def _build_probabilities(result: BScanResult, labels: Labels) -> list[Flowable]:
    if (prediction := result.prediction) is None:
        return []
    title = "PROBABILITIES"
    if result.volume_info.bscan_count > 1:
        title += f" ON B-SCAN {result.bscan_index + 1}"
    ranked = sorted(zip(prediction.probabilities, labels.names, strict=True), reverse=True)
    bars = [Graphic(_PROBABILITIES_WIDTH_MM, 5, partial(_paint_bar, *pair)) for pair in ranked[:4]]
    details = f"Entropy {prediction.entropy:.2f}"
    if result.quality is not None:
        details += f" · quality {result.quality:.2f}"
    return [*build_heading(title), *bars, Spacer(0, 1 * mm), PlainText(details, DETAIL)]


def _paint_bar(probability: float, label: str, graphic: Graphic) -> None:
    graphic.draw_text(0, 3.5, label[:11], TextStyle(8))
    graphic.fill_rect(21, 1.3, 19, 2.2, _BAR_BACKGROUND_COLOR)
    graphic.fill_rect(21, 1.3, 19 * probability, 2.2, _BAR_COLOR)
    graphic.draw_text(
        _PROBABILITIES_WIDTH_MM, 3.5, format_probability(probability), TextStyle(8, anchor=1)
    )


class _FigureRow(Flowable):
    """A column for each figure, scaled to the rest of the page less `reserved_mm`."""

    def __init__(
        self, figures: Sequence[BScanFigure], reserved_mm: float, *, has_heatmaps: bool
    ) -> None:
        super().__init__()
        self._has_heatmaps = has_heatmaps
        self._figures = figures
        self._reserved_mm = reserved_mm

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        available_mm = height / mm - self._reserved_mm
        if available_mm < _MIN_FIGURE_ROW_MM:
            return width, height + 1  # moves to the next page
        count = len(self._figures)
        column_mm = (CONTENT_WIDTH_MM - _GAP_MM * (count - 1)) / count
        cells = [
            _build_figure(figure, column_mm, available_mm, has_heatmap=self._has_heatmaps)
            for figure in self._figures
        ]
        self._table = _build_row(cells, [column_mm] * count)
        return self._table.wrapOn(self.canv, width, height)

    def draw(self) -> None:
        self._table.drawOn(self.canv, 0, 0)


def _build_figure(
    figure: BScanFigure, max_width_mm: float, max_height_mm: float, *, has_heatmap: bool
) -> list[Flowable]:
    """A heatmap obscures the lesion, so it is a second image. A volume's B-scans are cropped."""
    images = [figure.rgb]
    captions = [figure.caption]
    if has_heatmap and figure.heatmap_rgb is not None:
        images.append(figure.heatmap_rgb)
        captions.append(figure.heatmap_caption)
    title = ""
    if figure.result.volume_info.bscan_count > 1:
        images = [figure.crop_depth(image) for image in images]
        title = figure.format_title()
        if len(images[0]) < len(figure.rgb):
            title += " (cropped in depth)"
    texts = [
        Spacer(0, 1 * mm),
        PlainText(title, TextStyle(8)),
        PlainText(". ".join(filter(None, captions)), CAPTION),
    ]
    text_mm = sum(text.wrap(max_width_mm * mm, np.inf)[1] for text in texts) / mm
    return [_tile_images(images, max_width_mm, max_height_mm - text_mm - 1), *texts]


def _tile_images(images: list[UInt8Array], max_width_mm: float, max_height_mm: float) -> Graphic:
    """In a row or a column with 1 mm gaps, whichever shows `images` larger."""
    height, width = images[0].shape[:2]
    count = len(images)
    column_scale = min(max_width_mm / width, (max_height_mm - count + 1) / count / height)
    row_scale = min((max_width_mm - count + 1) / count / width, max_height_mm / height)
    size = np.multiply((width, height), max(column_scale, row_scale))
    step = (size + 1) * ((0, 1) if column_scale > row_scale else (1, 0))

    def paint(graphic: Graphic) -> None:
        for index, image in enumerate(images):
            graphic.draw_image(index * step, size, image)

    total_width, total_height = size + (count - 1) * step
    return Graphic(total_width, total_height, paint)
