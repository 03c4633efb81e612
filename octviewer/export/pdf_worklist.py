"""The table of volumes at the start of a report."""

from collections.abc import Sequence

from reportlab.lib.units import mm
from reportlab.platypus import Flowable, LongTable, Spacer

from octviewer.classification.labels import UNSURE, Labels
from octviewer.export.pdf_document import (
    DETAIL,
    RULE_COLOR,
    TITLE,
    PlainText,
    TextStyle,
    build_columns,
)
from octviewer.export.pdf_fonts import REGULAR_FONT
from octviewer.export.volume_report import format_item_path
from octviewer.presentation.formatting import (
    format_date,
    format_headline,
    format_patient,
    format_review,
)
from octviewer.presentation.worklist import WorklistItem

_COLUMN_WIDTHS_MM = {"Report": 14, "Patient or file": 62, "Visit": 27, "Model": 41, "Reviewer": 34}
_MAX_CELL_LENGTH = 240
_URGENT_COLOR = "#b3261e"
_CELL = TextStyle(7.5)
_URGENT_CELL = TextStyle(7.5, _URGENT_COLOR)


def build_worklist_section(items: Sequence[WorklistItem], labels: Labels) -> list[Flowable]:
    """Row n, counted from 1, links to the anchor `str(n)`."""
    title = PlainText(f"OCT worklist: {len(items):,} scans", TITLE)
    legend = PlainText("▲ urgent", TextStyle(8, _URGENT_COLOR, anchor=1))
    header = [PlainText(name, DETAIL) for name in _COLUMN_WIDTHS_MM]
    rows = [_build_row(number, item, labels) for number, item in enumerate(items, 1)]
    table = LongTable(
        [header, *rows],
        [width * mm for width in _COLUMN_WIDTHS_MM.values()],
        repeatRows=1,
        style=[
            ("FONTNAME", (0, 0), (-1, -1), REGULAR_FONT),
            ("VALIGN", (0, 0), (-1, -1), "TOP"),
            ("LEFTPADDING", (0, 0), (-1, -1), 0),
            ("LINEBELOW", (0, 0), (-1, -1), 0.6, RULE_COLOR),
        ],
    )
    return [build_columns([title, legend], [150, 28]), Spacer(0, 4 * mm), table]


def _build_row(number: int, item: WorklistItem, labels: Labels) -> list[PlainText]:
    anchor = str(number)
    if item.priority < labels.urgency.index(UNSURE):
        first_cell = PlainText(f"{number} ▲", _URGENT_CELL, link=anchor)
    else:
        first_cell = PlainText(anchor, _CELL, link=anchor)
    date = format_date(item.acquisition_date) if item.acquisition_date else ""
    texts = (
        format_patient(item.patient) or format_item_path(item),
        f"{item.volume_info.laterality or ''} {date}".strip(),
        format_headline(item.prediction),
        format_review(item.annotations),
    )
    return [
        first_cell,
        *(PlainText(text[-_MAX_CELL_LENGTH:], _CELL, link=anchor) for text in texts),
    ]
