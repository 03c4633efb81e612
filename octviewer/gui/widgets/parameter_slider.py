"""A slider for a declared parameter, and the mapping between its positions and values."""

import math

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QSlider, QStyle, QStyleOptionSlider

from octviewer.core.parameters import Parameter
from octviewer.gui import theme
from octviewer.gui.widgets.text import set_font_size

_SLIDER_STEP_COUNT = 1000
_MAX_INTEGER_SPAN = 4096


class Slider(QSlider):
    """Jumps to a click and ignores the wheel. `gesture` is a new token for each drag or key."""

    def __init__(self, name: str, maximum: int, end_labels: tuple[str, str] = ("", "")) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.gesture = object()
        self._end_labels = end_labels
        self._grab_offset_px = 0
        self._handle_width_px = 0
        self.setMaximum(maximum)
        self.setSingleStep(max(maximum // 200, 1))
        self.setPageStep(max(maximum // 10, 1))
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setFixedHeight(30 if any(end_labels) else 18)

    def set_position_silently(self, position: int) -> None:
        """Move the handle without emitting a signal. Ignored during a drag."""
        if not self.isSliderDown():
            with QSignalBlocker(self):
                self.setValue(position)

    def start_gesture(self) -> None:
        self.gesture = object()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not event.isAutoRepeat():
            self.start_gesture()
        super().keyPressEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton:
            return
        option = QStyleOptionSlider()
        self.initStyleOption(option)
        handle = self.style().subControlRect(
            QStyle.ComplexControl.CC_Slider, option, QStyle.SubControl.SC_SliderHandle, self
        )
        self.start_gesture()
        self.setSliderDown(True)
        self._handle_width_px = handle.width()
        self._grab_offset_px = event.position().toPoint().x() - handle.left()
        if not 0 <= self._grab_offset_px <= handle.width():
            self._grab_offset_px = handle.width() // 2
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.isSliderDown():
            x = event.position().toPoint().x() - self._grab_offset_px
            span = self.width() - self._handle_width_px
            self.setValue(QStyle.sliderValueFromPosition(0, self.maximum(), x, span))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.setSliderDown(False)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        align = Qt.AlignmentFlag
        rect = self.rect().adjusted(0, 0, 0, 1)
        with QPainter(self) as painter:
            set_font_size(painter, 9)
            painter.setPen(QColor(theme.MUTED))
            painter.drawText(rect, align.AlignLeft | align.AlignBottom, self._end_labels[0])
            painter.drawText(rect, align.AlignRight | align.AlignBottom, self._end_labels[1])


def get_slider_maximum(parameter: Parameter) -> int:
    """Return the last position, or 0 if `parameter` has no slider (a choice, text or seed)."""
    if not parameter.has_closed_range:
        return 0
    if not parameter.is_integer:
        return _SLIDER_STEP_COUNT
    span = int(parameter.maximum - parameter.minimum)
    return span if span <= _MAX_INTEGER_SPAN else 0


def value_to_position(parameter: Parameter, value: float) -> int:
    fraction = (value - parameter.minimum) / (parameter.maximum - parameter.minimum)
    return round(fraction ** (1 / _get_exponent(parameter)) * get_slider_maximum(parameter))


def position_to_value(parameter: Parameter, position: int) -> float:
    """Return the value at `position`, rounded to the slider's resolution there."""
    value = _interpolate_value(parameter, position)
    step = _interpolate_value(parameter, position + 1) - value
    digits = 0 if parameter.is_integer else min(-math.floor(math.log10(step) + 1e-6), 5)
    return parameter.clamp(round(value, digits) + 0.0)  # adding 0.0 turns -0.0 into 0.0


def _interpolate_value(parameter: Parameter, position: int) -> float:
    fraction = (position / get_slider_maximum(parameter)) ** _get_exponent(parameter)
    return parameter.minimum + fraction * (parameter.maximum - parameter.minimum)


def _get_exponent(parameter: Parameter) -> float:
    """An exponent above 1 gives low values more of the slider's length."""
    return parameter.extra.get("slider_exponent", 1)
