"""The B-scan and its overlay, with zoom and pan. Pixel (x, y) covers x to x + 1 and y to y + 1."""

from typing import Any

import pyqtgraph
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter
from PySide6.QtWidgets import QGraphicsItem, QGraphicsRectItem

from octviewer.gui import theme
from octviewer.gui.review.mouse_tool import MouseTool
from octviewer.gui.widgets.images import paint_scale_bar
from octviewer.presentation.colormaps import get_overlay_lut
from octviewer.presentation.scene import Scene
from octviewer.segmentation.edits import Point

_HIT_RADIUS_PX = 8
_MIN_DRAG_DISTANCE_PX = 3


class WheelAccumulator:
    """Accumulates wheel and touchpad deltas into whole steps. Scrolling down is positive."""

    def __init__(self) -> None:
        self._remainder = 0

    def add(self, angle_delta: int) -> int:
        self._remainder -= angle_delta
        step_count = int(self._remainder / 120)
        self._remainder -= 120 * step_count
        return step_count


class ImagePane(pyqtgraph.ViewBox):
    scrubbed = Signal(int)
    tool_used = Signal()
    right_dragged = Signal(QPointF)
    double_clicked = Signal()

    def __init__(self) -> None:
        super().__init__(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.01)
        self.bscan = pyqtgraph.ImageItem(autoDownsample=True)
        self.overlay = pyqtgraph.ImageItem()
        self.wheel_scrubs = False
        self._tool = MouseTool()
        self._drag_handler: MouseTool | pyqtgraph.ViewBox | None = None
        self._hovered_point: Point | None = None
        self._wheel = WheelAccumulator()
        self.ascan_line = pyqtgraph.InfiniteLine(pen=pyqtgraph.mkPen(theme.ACCENT + "70"))
        self.ascan_line.hide()
        self.crop_outline = QGraphicsRectItem()
        self.crop_outline.setPen(pyqtgraph.mkPen(theme.MUTED, style=Qt.PenStyle.DashLine))
        self.crop_outline.hide()
        self.addItem(self.bscan)
        self.addItem(self.crop_outline, ignoreBounds=True)
        self.addItem(self.overlay, ignoreBounds=True)
        self.addItem(self.ascan_line, ignoreBounds=True)

    def add_tool_item(self, item: QGraphicsItem) -> None:
        """Add `item` above the image and the segmentation."""
        self.addItem(item, ignoreBounds=True)
        item.setZValue(10)

    def set_tool(self, tool: MouseTool) -> None:
        self.cancel_drag()
        self._tool.handle_hover(None)
        self._tool = tool
        self.set_hovered_point(self._hovered_point)

    def cancel_drag(self) -> None:
        """Ignore the rest of the drag in progress."""
        self._drag_handler = None

    def set_hovered_point(self, point: Point | None) -> None:
        self._hovered_point = point
        self.setCursor(self._tool.handle_hover(point))

    def get_hit_radius(self) -> float:
        """Return the distance, in image pixels, within which the cursor is on a handle."""
        return _HIT_RADIUS_PX * float(self.viewPixelSize()[0])

    def wheelEvent(self, event: Any, axis: int | None = None) -> None:
        if self.wheel_scrubs and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            event.accept()
            self.scrubbed.emit(self._wheel.add(event.delta()))
        else:
            super().wheelEvent(event, axis)

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if event.button() == Qt.MouseButton.RightButton:
            event.accept()
            self.right_dragged.emit(QPointF(event.scenePos() - event.lastScenePos()))
            return
        if event.isStart():
            start = self._to_image_point(event.buttonDownPos())
            is_tool_drag = event.button() == Qt.MouseButton.LeftButton and self._tool.begin_drag(
                start
            )
            self._drag_handler = self._tool if is_tool_drag else self
        if self._drag_handler is self:
            super().mouseDragEvent(event, axis)
            return
        event.accept()
        if self._drag_handler is not None:
            self.tool_used.emit()
            self._tool.continue_drag(
                self._to_image_point(event.pos()), is_finished=event.isFinish()
            )

    def mouseClickEvent(self, event: Any) -> None:
        event.accept()
        point = self._to_image_point(event.pos())
        if self._tool.handle_click(point, event.button(), is_double=event.double()):
            self.tool_used.emit()
        elif event.double():
            self.double_clicked.emit()

    def _to_image_point(self, position: QPointF) -> Point:
        point = self.mapToView(position)
        return point.x(), point.y()


class BScanCanvas(pyqtgraph.GraphicsLayoutWidget):
    """`main_pane` has the overlay. In side-by-side mode, `plain_pane` shows the image alone."""

    hovered = Signal(object)
    """The pixel under the cursor as (x, y), or None."""
    right_dragged = Signal(QPointF)
    scrubbed = Signal(int)
    pressed = Signal()
    view_changed = Signal()
    """The user has zoomed or panned."""

    def __init__(self) -> None:
        super().__init__()
        self.setBackground(theme.CANVAS)
        self.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.ci.setContentsMargins(0, 0, 0, 0)
        self.main_pane = ImagePane()
        self.plain_pane = ImagePane()
        self.shape = (0, 0)
        self.spacing_um: tuple[float | None, float | None] = None, None
        """The pixel spacing along x and y."""
        self._levels = (0.0, 255.0)
        self._side_by_side = False
        self.addItem(self.main_pane, 1, 1)
        for pane in (self.main_pane, self.plain_pane):
            pane.right_dragged.connect(self.right_dragged)
            pane.scrubbed.connect(self.scrubbed)
            pane.double_clicked.connect(self.fit_to_view)
            pane.double_clicked.connect(self.view_changed)
            pane.sigRangeChangedManually.connect(
                lambda _, source_pane=pane: self._sync_range(source_pane)
            )
        self.scene().setMoveDistance(_MIN_DRAG_DISTANCE_PX)
        self.scene().sigMouseMoved.connect(self._on_mouse_moved)

    def show_scene(self, scene: Scene | None) -> None:
        """Keep the zoom if the image size is unchanged, as it is within a volume."""
        image = scene.image if scene else None
        crop = scene.crop if scene else None
        for pane in (self.main_pane, self.plain_pane):
            pane.wheel_scrubs = bool(scene and scene.result.volume_info.bscan_count > 1)
            if image is None:
                pane.bscan.clear()
            else:
                pane.bscan.setImage(image, levels=self._levels)
        shape = (0, 0) if image is None else image.shape
        if scene and scene.overlay:
            self.main_pane.overlay.setImage(
                scene.color_indices, autoLevels=False, lut=get_overlay_lut(scene.overlay.kind)
            )
            self.main_pane.overlay.setRect(QRectF(0, 0, shape[1], shape[0]))
        else:
            self.main_pane.overlay.clear()
        self.main_pane.crop_outline.setVisible(
            bool(crop and crop.width * crop.height < 0.9 * shape[0] * shape[1])
        )
        if crop:
            self.main_pane.crop_outline.setRect(crop.left, crop.top, crop.width, crop.height)
        if shape != self.shape:
            self.shape = shape
            self.fit_to_view()
        self.scene().prepareForPaint()  # avoids a second repaint for a new range

    def set_pixel_spacing(self, axial_um: float | None, lateral_um: float | None) -> None:
        if (lateral_um, axial_um) != self.spacing_um:
            self.spacing_um = lateral_um, axial_um
            self.viewport().update()

    def drawForeground(self, painter: QPainter, _: QRectF) -> None:
        zoom = self.main_pane.childGroup.transform().m11()
        x_px_per_um, y_px_per_um = (zoom / um if um else 0 for um in self.spacing_um)
        origin = self.main_pane.sceneBoundingRect().bottomLeft() + QPointF(16, -12)
        paint_scale_bar(painter, origin, x_px_per_um, y_px_per_um)

    def set_levels(self, black: float, white: float) -> None:
        self._levels = black, white
        for pane in (self.main_pane, self.plain_pane):
            pane.bscan.setLevels(self._levels)

    def set_side_by_side(self, enabled: bool) -> None:
        self._side_by_side = enabled
        self.fit_to_view()

    def fit_to_view(self) -> None:
        """In side-by-side mode, stack the panes vertically if that displays the image larger."""
        if self.plain_pane in self.ci.items:
            self.removeItem(self.plain_pane)
        if self._side_by_side:
            rows, columns = self.shape
            is_stacked = columns * self.height() > rows * self.width()
            self.addItem(self.plain_pane, *((0, 1) if is_stacked else (1, 0)))
        for pane in (self.main_pane, self.plain_pane):
            pane.enableAutoRange()
            pane.updateAutoRange()

    def zoom(self, factor: float) -> None:
        self.main_pane.scaleBy((1 / factor, 1 / factor))
        self._sync_range(self.main_pane)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.pressed.emit()
        super().mousePressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.main_pane.set_hovered_point(None)
        self._set_cursor_pixel(None)

    def _sync_range(self, source_pane: ImagePane) -> None:
        """pyqtgraph's view linking uses screen positions and conflicts with the aspect lock."""
        other_pane = self.plain_pane if source_pane is self.main_pane else self.main_pane
        other_pane.setRange(source_pane.viewRect(), padding=0)
        self.view_changed.emit()

    def _on_mouse_moved(self, position: QPointF) -> None:
        is_on_plain_pane = self.plain_pane.scene() and self.plain_pane.sceneBoundingRect().contains(
            position
        )
        point = (self.plain_pane if is_on_plain_pane else self.main_pane).mapSceneToView(position)
        self.main_pane.set_hovered_point(None if is_on_plain_pane else (point.x(), point.y()))
        is_inside = 0 <= point.x() < self.shape[1] and 0 <= point.y() < self.shape[0]
        self._set_cursor_pixel((int(point.x()), int(point.y())) if is_inside else None)

    def _set_cursor_pixel(self, pixel: tuple[int, int] | None) -> None:
        for pane in (self.main_pane, self.plain_pane):
            pane.ascan_line.setVisible(pixel is not None)
            if pixel:
                pane.ascan_line.setValue(pixel[0] + 0.5)
        self.hovered.emit(pixel)
