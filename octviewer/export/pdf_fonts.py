"""Plain text on a reportlab canvas, in any script. The text is never parsed as markup.

reportlab cannot shape text or fall back to another font, so a line with characters that DejaVu
Sans lacks, or that run right to left, is drawn as glyph outlines from matplotlib.
"""

import unicodedata
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import FILL_NON_ZERO, Canvas

REGULAR_FONT = "DejaVuSans"
BOLD_FONT = "DejaVuSans-Bold"
_MAX_LINE_LENGTH = 300


@cache
def register_fonts() -> None:
    """Registers matplotlib's DejaVu Sans without importing matplotlib, which takes a second."""
    package = find_spec("matplotlib")
    assert package is not None
    assert package.origin is not None
    for name in (REGULAR_FONT, BOLD_FONT):
        path = Path(package.origin).parent / "mpl-data/fonts/ttf" / f"{name}.ttf"
        pdfmetrics.registerFont(TTFont(name, path))


def wrap_text(text: str, width: float, font: str, size: float) -> list[str]:
    """Lines of at most `width` points. A longer word, such as a file name, is broken."""
    lines = []
    for rest in map(_make_printable, text.splitlines()):
        while rest:
            widths = [_get_character_width(char, font) for char in rest[:_MAX_LINE_LENGTH]]
            end = max(int(np.searchsorted(np.cumsum(widths), width / size)), 1)
            if end < len(rest):
                end = rest.rfind(" ", 0, end + 1) + 1 or end
            lines.append(rest[:end].rstrip())
            rest = rest[end:]
    return lines


def draw_line(canvas: Canvas, x: float, y: float, line: str, font: str, size: float) -> None:
    """Draws one line from `wrap_text` with its baseline starting at (`x`, `y`)."""
    canvas.setFont(font, size)
    if all(map(_is_drawable, line)):
        canvas.drawString(x, y, line)
        return
    path = canvas.beginPath()
    for polygon in get_text_outline(line):
        first, *rest = (polygon * size + (x, y)).tolist()
        path.moveTo(*first)
        for point in rest:
            path.lineTo(*point)
        path.close()
    canvas.drawPath(path, stroke=0, fill=1, fillMode=FILL_NON_ZERO)
    # ActualText on invisible glyphs keeps the line searchable.
    canvas.saveState()
    canvas.addLiteral(f"/Span <</ActualText <FEFF{line.encode('utf-16-be').hex()}>>> BDC")
    canvas.drawString(x, y, "x" * len(line), mode=3)
    canvas.addLiteral("EMC")
    canvas.restoreState()


def get_text_outline(text: str) -> list[np.ndarray]:
    """The shaped glyphs as polygons, in em units with y up."""
    from matplotlib import font_manager, path, textpath

    families = dict.fromkeys(["DejaVu Sans", *filter(None, map(_find_font_family, text))])
    font = font_manager.FontProperties(family=list(families))
    points, codes = textpath.text_to_path.get_text_path(font, text, ismath=False)
    polygons = path.Path(points, codes or None).to_polygons()
    return [np.divide(polygon, textpath.text_to_path.FONT_SCALE) for polygon in polygons]


def _make_printable(line: str) -> str:
    """Replaces surrogates and control characters, and composes accents, as file names need.

    A character that no installed font has becomes its code point.
    """
    line = unicodedata.normalize("NFC", line.encode(errors="replace").decode())
    characters = (" " if unicodedata.category(char) == "Cc" else char for char in line)
    return "".join(
        char if _is_drawable(char) or _find_font_family(char) else f"[U+{ord(char):04X}]"
        for char in characters
    )


@cache
def _is_drawable(char: str) -> bool:
    """Whether DejaVu Sans has `char`, and it runs left to right."""
    has_glyph = ord(char) in pdfmetrics.getFont(REGULAR_FONT).face.charToGlyph
    return has_glyph and unicodedata.bidirectional(char) not in ("R", "AL")


@cache
def _get_character_width(char: str, font: str) -> float:
    """In em units. A fallback font's character counts as 1, the width of a CJK character."""
    return pdfmetrics.stringWidth(char, font, 1) if _is_drawable(char) else 1


@cache
def _find_font_family(char: str) -> str | None:
    return next((name for name, charmap in _list_font_families() if ord(char) in charmap), None)


@cache
def _list_font_families() -> list[tuple[str, frozenset[int]]]:
    """Excludes bitmap fonts, and Last Resort, which has a placeholder for every character."""
    from matplotlib import font_manager, ft2font

    names = {
        entry.name
        for entry in font_manager.fontManager.ttflist
        if entry.style == "normal" and entry.weight in (400, 500)
        if "LastResort" not in entry.name.replace(" ", "")
    }
    families = []
    for name in sorted(names, key=lambda name: (name != "DejaVu Sans", "Sans" not in name, name)):
        path = font_manager.findfont(font_manager.FontProperties(family=[name]))
        if (font := ft2font.FT2Font(path, face_index=path.face_index)).scalable:
            families.append((name, frozenset(font.get_charmap())))
    return families
