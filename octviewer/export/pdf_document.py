"""The report's page template and flowables. Platypus does the layout and the page breaks."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from reportlab import rl_config
from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    BaseDocTemplate,
    Flowable,
    Frame,
    PageBreak,
    PageTemplate,
    Spacer,
    Table,
)

from octviewer.core.arrays import UInt8Array
from octviewer.export.pdf_fonts import BOLD_FONT, REGULAR_FONT, draw_line, register_fonts, wrap_text

CONTENT_WIDTH_MM = 178
TEXT_COLOR = "#15191e"
MUTED_COLOR = "#5d6875"
RULE_COLOR = "#c9d0d8"
_LEFT_MARGIN = 16 * mm
_BOTTOM_MARGIN = 21 * mm
_CONTENT_HEIGHT = 262 * mm


@dataclass(frozen=True)
class TextStyle:
    size: float = 9
    color: str = TEXT_COLOR
    font: str = REGULAR_FONT
    anchor: float = 0
    """0 aligns left, 0.5 centers and 1 aligns right."""

    @property
    def leading(self) -> float:
        return 1.36 * self.size


TITLE = TextStyle(15, font=BOLD_FONT)
HEADING = TextStyle(7, MUTED_COLOR, BOLD_FONT)
BODY = TextStyle()
DETAIL = TextStyle(8, MUTED_COLOR)
CAPTION = TextStyle(7, MUTED_COLOR)


class PlainText(Flowable):
    """A paragraph of untrusted text; reportlab's `Paragraph` would parse it as markup."""

    def __init__(self, text: str, style: TextStyle = BODY, *, link: str | None = None) -> None:
        """`link` is the name of the anchor that a click goes to."""
        super().__init__()
        self._text = text
        self._style = style
        self._link = link
        self.width: float = 0

    def wrap(self, width: float, _: float) -> tuple[float, float]:
        if width != self.width:
            self._lines = wrap_text(self._text, width, self._style.font, self._style.size)
        self.width = width
        self.height = len(self._lines) * self._style.leading
        return self.width, self.height

    def split(self, width: float, height: float) -> list[Flowable]:
        self.wrap(width, height)
        line_count = int(height // self._style.leading)
        if not 0 < line_count < len(self._lines):
            return []
        parts = self._lines[:line_count], self._lines[line_count:]
        return [PlainText("\n".join(lines), self._style, link=self._link) for lines in parts]

    def draw(self) -> None:
        style = self._style
        for index, line in enumerate(self._lines):
            baseline = self.height - style.size - index * style.leading
            _draw_text(self.canv, style.anchor * self.width, baseline, line, style)
        if self._link:
            self.canv.linkRect("", self._link, (0, 0, self.width, self.height), relative=1)


class Graphic(Flowable):
    """A fixed-size vector drawing. Coordinates are in mm from its top left corner."""

    def __init__(
        self, width_mm: float, height_mm: float, paint: Callable[["Graphic"], None]
    ) -> None:
        super().__init__()
        self.width = width_mm * mm
        self.height = height_mm * mm
        self._paint = paint

    def draw(self) -> None:
        self.canv.setLineWidth(0.6)
        self._paint(self)

    def draw_text(self, x: float, baseline: float, text: str, style: TextStyle) -> None:
        for line in wrap_text(text, np.inf, style.font, style.size):
            _draw_text(self.canv, *self._to_points(x, baseline), line, style)

    def draw_line(self, start: np.ndarray, end: np.ndarray, color: str) -> None:
        self.canv.setStrokeColor(color)
        self.canv.line(*self._to_points(*start), *self._to_points(*end))

    def draw_circle(self, center: np.ndarray, radius: float, color: str) -> None:
        self.canv.setStrokeColor(color)
        self.canv.circle(*self._to_points(*center), radius * mm)

    def fill_rect(self, x: float, y: float, width: float, height: float, color: str) -> None:
        self.canv.setFillColor(color)
        self.canv.rect(*self._to_points(x, y + height), width * mm, height * mm, stroke=0, fill=1)

    def draw_image(self, corner: np.ndarray, size: np.ndarray, pixels: UInt8Array) -> None:
        """`pixels` is grayscale, RGB, or RGBA whose transparent pixels become white."""
        if pixels.shape[2:] == (4,):
            pixels = np.where(pixels[..., 3:], pixels[..., :3], np.uint8(255))
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=90)
        jpeg.seek(0)
        bottom_left = self._to_points(corner[0], corner[1] + size[1])
        self.canv.drawImage(ImageReader(jpeg), *bottom_left, *(size * mm))

    def _to_points(self, x: float, y: float) -> tuple[float, float]:
        return x * mm, self.height - y * mm


def build_heading(text: str) -> list[Flowable]:
    return [Spacer(0, 3.5 * mm), PlainText(text, HEADING), Spacer(0, 1 * mm)]


def build_columns(cells: Sequence[Any], widths_mm: Sequence[float]) -> Table:
    """Places each of `cells`, a flowable or a list of them, in a top-aligned column."""
    style = [(f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT", "TOP", "BOTTOM")]
    widths = [width * mm for width in widths_mm]
    return Table(
        [cells], widths, style=[*style, ("VALIGN", (0, 0), (-1, -1), "TOP")], hAlign="LEFT"
    )


def build_pdf(sections: Iterable[list[Flowable]], footer: str) -> bytes:
    """Each section starts a page. `sections` is consumed lazily, which bounds the memory."""
    register_fonts()
    rl_config.useA85 = False  # ASCII85 is slow, and makes each image 25% larger
    output = io.BytesIO()
    _ReportTemplate(output, sections, footer).build_sections()
    return output.getvalue()


class _ReportTemplate(BaseDocTemplate):
    def __init__(self, output: io.BytesIO, sections: Iterable[list[Flowable]], footer: str) -> None:
        frame = Frame(
            _LEFT_MARGIN, _BOTTOM_MARGIN, CONTENT_WIDTH_MM * mm, _CONTENT_HEIGHT, 0, 0, 0, 0
        )
        super().__init__(
            output,
            pagesize=A4,
            pageTemplates=[PageTemplate(frames=[frame])],
            title="OCT report",
            author="",
            subject="",
            creator="octviewer",
            initialFontName=REGULAR_FONT,
        )
        self._sections = iter(sections)
        self._footer = footer
        self._story: list[Flowable] = []

    def build_sections(self) -> None:
        self._story += next(self._sections, [])
        self.build(self._story)

    def filterFlowables(self, flowables: list[Flowable]) -> None:
        """Appends the next section just before the story's last flowable is placed."""
        is_last = flowables is self._story and len(flowables) == 1
        if is_last and (section := next(self._sections, None)):
            flowables += [PageBreak(), *section]

    def afterPage(self) -> None:
        right = _LEFT_MARGIN + CONTENT_WIDTH_MM * mm
        rule_y = _BOTTOM_MARGIN - 4 * mm
        self.canv.setStrokeColor(RULE_COLOR)
        self.canv.setLineWidth(0.6)
        self.canv.line(_LEFT_MARGIN, rule_y, right, rule_y)
        page_number = PlainText(str(self.page), TextStyle(7, MUTED_COLOR, anchor=1))
        footer = build_columns([PlainText(self._footer, CAPTION), page_number], [166, 12])
        _, height = footer.wrapOn(self.canv, CONTENT_WIDTH_MM * mm, rule_y)
        footer.drawOn(self.canv, _LEFT_MARGIN, rule_y - 1.5 * mm - height)


def _draw_text(canvas: Canvas, x: float, y: float, line: str, style: TextStyle) -> None:
    canvas.setFillColor(style.color)
    left = x - style.anchor * canvas.stringWidth(line, style.font, style.size)
    draw_line(canvas, left, y, line, style.font, style.size)
