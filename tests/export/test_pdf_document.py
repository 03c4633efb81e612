import io

import numpy as np
import pytest
from pypdf import PdfReader

from octviewer.export.pdf_document import PlainText, build_pdf
from octviewer.export.pdf_fonts import REGULAR_FONT, get_text_outline, register_fonts, wrap_text


def read_pages(*sections):
    return PdfReader(io.BytesIO(build_pdf(sections, "footer"))).pages


def test_plain_text_longer_than_page_splits_without_loss():
    lines = [f"<b>line {index}</b> &amp;" for index in range(100)]
    pages = [page.extract_text() for page in read_pages([PlainText("\n".join(lines))])]
    assert len(pages) == 2
    assert [line for page in pages for line in page.splitlines() if "line" in line] == lines
    assert all("footer" in page for page in pages)


def test_build_pdf_consumes_sections_lazily():
    drawn = []

    class RecordedText(PlainText):
        def draw(self):
            drawn.append(self)

    def generate_sections():
        for index in range(5):
            assert len(drawn) >= index - 1
            yield [RecordedText("text")]

    assert len(PdfReader(io.BytesIO(build_pdf(generate_sections(), ""))).pages) == 5


def test_outline_right_to_left_text_is_ordered_and_joined():
    def get_width(text):
        return np.ptp(np.concatenate(get_text_outline(text))[:, 0])

    leftmost = min(get_text_outline("אל"), key=lambda polygon: polygon[:, 0].min())
    assert leftmost[:, 1].max() == pytest.approx(np.concatenate(get_text_outline("ל"))[:, 1].max())
    assert get_width("ببب") < 2 * get_width("ب")


def test_plain_text_outlined_script_stays_searchable():
    name = "שרה $1$"
    [page] = read_pages([PlainText(name)])
    assert name.encode("utf-16-be").hex().encode() in page.get_contents().get_data()


def test_wrap_text_character_without_font_becomes_code_point():
    register_fonts()
    assert wrap_text("\U0010fff0", 100, REGULAR_FONT, 9) == ["[U+10FFF0]"]
