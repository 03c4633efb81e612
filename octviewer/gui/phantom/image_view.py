"""An image with overlays, boundaries, a marker line and a scale bar."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pyqtgraph.functions import arrayToQPolygonF
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.gui import theme
from octviewer.gui.widgets.images import array_to_qimage, paint_scale_bar
from octviewer.gui.widgets.text import set_font_size

_CAPTION_HEIGHT_PX = 22
_MARGIN_PX = 4
_MAX_ZOOM = 16


@dataclass(frozen=True, eq=False)
class ImageOverlay:
    rgba: UInt8Array
    legend: Sequence[tuple[str, str]]
    """Pairs of label and color."""


class ImageView(QWidget):
    """Image coordinates run from 0 to 1. Call `update` after setting an attribute."""

    pressed = Signal()
    point_picked = Signal(float, float)
    viewport_changed = Signal(float, QPointF)

    def __init__(self, name: str, caption: str = "", *, zoomable: bool = False) -> None:
        super().__init__()
        self.image: UInt8Array | None = None
        self.caption = caption
        self.is_dimmed = False
        self.overlays: Sequence[ImageOverlay] = ()
        self.boundaries: Sequence[Float32Array] = ()
        self.pixel_spacing_um: tuple[float, float] | None = None
        """Lateral, then axial."""
        self.marker: QLineF | None = None
        """While it is set, the left button emits `point_picked` instead of panning."""
        self.zoom = 1.0
        self._center = QPointF(0.5, 0.5)
        self._is_zoomable = zoomable
        self._drag_origin = QPointF()
        self.setAccessibleName(name)
        self.setMinimumSize(80, 80)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    def set_viewport(self, zoom: float, center: QPointF) -> None:
        self.zoom = zoom
        self._center = center
        self.update()

    def get_image_rect(self) -> QRectF:
        """Return the whole image's rectangle in widget coordinates."""
        content = self._get_content_rect()
        rows, columns = (1, 1) if self.image is None else self.image.shape
        size = QSizeF(columns, rows).scaled(content.size(), Qt.AspectRatioMode.KeepAspectRatio)
        size *= self.zoom
        offset = QPointF(self._center.x() * size.width(), self._center.y() * size.height())
        return QRectF(content.center() - offset, size)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if not self._is_zoomable:
            event.ignore()
            return
        zoom = min(max(self.zoom * 1.25 ** (event.angleDelta().y() / 120), 1), _MAX_ZOOM)
        anchor = self._to_image_coordinates(event.position())
        self._move_viewport(zoom, anchor + (self._center - anchor) * (self.zoom / zoom))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._drag_origin = self._to_image_coordinates(event.position())
        self.pressed.emit()
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = self._to_image_coordinates(event.position())
        if self.marker is not None and event.buttons() & Qt.MouseButton.LeftButton:
            self.point_picked.emit(*np.clip([point.x(), point.y()], 0, 1).tolist())
        elif event.buttons():
            self._move_viewport(self.zoom, self._center + self._drag_origin - point)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._move_viewport(1, self._center)

    def paintEvent(self, _: QPaintEvent) -> None:
        image_rect = self.get_image_rect()
        visible_rect = image_rect & self._get_content_rect()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.CANVAS))
            set_font_size(painter, 11)
            self._paint_caption(painter, visible_rect)
            if self.image is None:
                return
            painter.setClipRect(visible_rect)
            self._paint_images(painter, self.image, image_rect)
            self._paint_lines(painter, self.image, image_rect)
            self._paint_legend(painter, visible_rect)
            if self.pixel_spacing_um:
                scale = image_rect.height() / len(self.image)
                corner = visible_rect.bottomLeft() + QPointF(10, -10)
                paint_scale_bar(painter, corner, *(scale / um for um in self.pixel_spacing_um))

    def _paint_caption(self, painter: QPainter, visible_rect: QRectF) -> None:
        width = self.width() - visible_rect.left()
        top = visible_rect.top() - _CAPTION_HEIGHT_PX
        rect = QRectF(visible_rect.left(), top, width, _CAPTION_HEIGHT_PX)
        metrics = painter.fontMetrics()
        text = metrics.elidedText(self.caption, Qt.TextElideMode.ElideMiddle, int(width))
        painter.setPen(QColor(theme.MUTED))
        painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, text)

    def _paint_images(self, painter: QPainter, image: UInt8Array, image_rect: QRectF) -> None:
        while image.shape[1] > 2 * max(image_rect.width() * self.devicePixelRatioF(), 32):
            half_size = max(image.shape[1] // 2, 1), max(len(image) // 2, 1)
            image = np.asarray(cv2.resize(image, half_size, interpolation=cv2.INTER_AREA))
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self.zoom < 4)
        painter.setOpacity(0.45 if self.is_dimmed else 1)
        for pixels in (image, *(overlay.rgba for overlay in self.overlays)):
            painter.drawImage(image_rect, array_to_qimage(pixels))
        painter.setOpacity(1)

    def _paint_lines(self, painter: QPainter, image: UInt8Array, image_rect: QRectF) -> None:
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(image_rect.topLeft())
        painter.scale(image_rect.width(), image_rect.height())
        row_count, column_count = image.shape
        x = (np.arange(column_count) + 0.5) / column_count
        for index, boundary in enumerate(self.boundaries):
            color = QColor((theme.WARNING, theme.ACCENT, theme.HEALTHY)[index % 3])
            color.setAlpha(170)
            painter.setPen(QPen(color, 0))
            painter.drawPolyline(arrayToQPolygonF(x, boundary / row_count))
        if self.marker is not None:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            painter.setPen(QPen(QColor(theme.ACCENT), 0))
            painter.drawLine(self.marker)
        painter.restore()

    def _paint_legend(self, painter: QPainter, visible_rect: QRectF) -> None:
        entries = [entry for overlay in self.overlays for entry in overlay.legend]
        painter.setPen(QColor(theme.TEXT))
        for row, (label, color) in enumerate(entries):
            corner = visible_rect.topLeft() + QPointF(8, 8 + 15 * row)
            painter.fillRect(QRectF(corner, QSizeF(9, 9)), QColor(color))
            painter.drawText(corner + QPointF(14, 9), label)

    def _get_content_rect(self) -> QRectF:
        top = _CAPTION_HEIGHT_PX if self.caption else _MARGIN_PX
        return QRectF(self.rect()).adjusted(_MARGIN_PX, top, -_MARGIN_PX, -_MARGIN_PX)

    def _to_image_coordinates(self, point: QPointF) -> QPointF:
        rect = self.get_image_rect()
        offset = point - rect.topLeft()
        return QPointF(offset.x() / rect.width(), offset.y() / rect.height())

    def _move_viewport(self, zoom: float, center: QPointF) -> None:
        x, y = np.clip([center.x(), center.y()], 0.5 / zoom, 1 - 0.5 / zoom)
        self.set_viewport(zoom, QPointF(x, y))
        self.viewport_changed.emit(zoom, self._center)
