"""The clinical values of the displayed volume: thickness, lesion sizes and their limits."""

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from octviewer.gui import theme
from octviewer.gui.review.segmentation_layer import create_line_pen
from octviewer.presentation.outlines import LESION_DESCRIPTIONS, LESION_STYLES

_ROW_HEIGHT = 21
_MINOR_ROW_HEIGHT = 17
_COLUMN_GAP = 16
_SWATCH_WIDTH = 20
_MAJOR_TITLES = ("Central thickness", *LESION_STYLES)


class FindingsTable(QWidget):
    """Lesion classes are two to a row, so that the en face map keeps its size."""

    clicked = Signal(str)
    """With the title of a finding."""

    def __init__(self, *, is_compact: bool = False) -> None:
        """`is_compact` omits all but the central thickness and the lesion sizes."""
        super().__init__()
        self._is_compact = is_compact
        self.values: dict[str, str] = {}
        self.setAccessibleName("Measurements")
        self.setToolTip("\n".join(f"{name}: {text}" for name, text in LESION_DESCRIPTIONS.items()))
        self.set_findings([])

    def set_findings(self, findings: list[tuple[str, str]]) -> None:
        major = {title: value for title, value in findings if title in _MAJOR_TITLES}
        self.values = major if self._is_compact else major | dict(findings)
        self.setAccessibleDescription(", ".join(" ".join(pair) for pair in self.values.items()))
        bottom = max((rect.bottom() for rect in self._layout_cells().values()), default=0)
        self.setFixedHeight(round(bottom))
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for title, rect in self._layout_cells().items():
            if rect.contains(event.position()):
                self.clicked.emit(title)

    def paintEvent(self, _: QPaintEvent) -> None:
        flags = Qt.AlignmentFlag
        with QPainter(self) as painter:
            font = painter.font()
            for title, rect in self._layout_cells().items():
                if style := LESION_STYLES.get(title):
                    painter.setPen(create_line_pen(style, 2))
                    start = QPointF(rect.left(), rect.center().y())
                    painter.drawLine(start, start + QPointF(_SWATCH_WIDTH, 0))
                    rect.setLeft(rect.left() + _SWATCH_WIDTH + 5)
                is_major = title in _MAJOR_TITLES
                font.setPixelSize(13 if is_major else 12)
                font.setWeight(QFont.Weight.Normal)
                painter.setFont(font)
                painter.setPen(QColor(theme.TEXT if is_major else theme.MUTED))
                painter.drawText(rect, flags.AlignVCenter, title)
                value = self.values[title]
                is_zero = value.split()[0] in ("0", "0.000")
                if is_major and not is_zero:
                    font.setPixelSize(14)
                    font.setWeight(QFont.Weight.DemiBold)
                painter.setFont(font)
                painter.setPen(QColor(theme.MUTED if is_zero else theme.TEXT))
                painter.drawText(rect, flags.AlignVCenter | flags.AlignRight, value)

    def _layout_cells(self) -> dict[str, QRectF]:
        cells = {}
        half_width = (self.width() - _COLUMN_GAP) / 2
        top = 0
        for title in self.values:
            height = _ROW_HEIGHT if title in _MAJOR_TITLES else _MINOR_ROW_HEIGHT
            if title not in LESION_STYLES:
                cells[title] = QRectF(0, top, self.width(), height)
            elif list(LESION_STYLES).index(title) % 2 == 0:
                cells[title] = QRectF(0, top, half_width, height)
                continue
            else:
                cells[title] = QRectF(half_width + _COLUMN_GAP, top, half_width, height)
            top += height
        return cells
