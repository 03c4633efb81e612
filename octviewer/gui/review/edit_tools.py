"""The mouse tools that edit a segmentation: the brush, the eraser and boundary control points."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import pyqtgraph
from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import QGraphicsEllipseItem

from octviewer.gui import theme
from octviewer.gui.review.canvas import ImagePane
from octviewer.gui.review.displayed_bscan import DisplayedBScan
from octviewer.gui.review.mouse_tool import MouseTool, find_nearest_index
from octviewer.presentation.outlines import STYLES
from octviewer.segmentation.boundaries import ILM
from octviewer.segmentation.edits import BoundaryEdit, BrushStroke, LesionName, Point

_SIMPLIFICATION_TOLERANCE_PX = 0.75


class BrushTool(MouseTool):
    def __init__(self, bscan: DisplayedBScan, pane: ImagePane) -> None:
        self._bscan = bscan
        self._target: LesionName = "IRF"
        self._radius_px = 1.0
        self._erase = False
        self._path: list[Point] = []
        self._cursor = QGraphicsEllipseItem()
        self._cursor.hide()
        pane.add_tool_item(self._cursor)

    def configure(self, target: LesionName, radius_px: float, *, erase: bool) -> None:
        self._target = target
        self._radius_px = radius_px
        self._erase = erase
        style = Qt.PenStyle.DashLine if erase else Qt.PenStyle.SolidLine
        color = theme.TEXT if erase else STYLES[target].color
        self._cursor.setPen(pyqtgraph.mkPen(color, style=style))
        self._cursor.setRect(QRectF(-radius_px, -radius_px, 2 * radius_px, 2 * radius_px))

    def begin_drag(self, point: Point) -> bool:
        self._path = [_round_point(point)]
        return self._bscan.can_edit

    def continue_drag(self, point: Point, *, is_finished: bool) -> None:
        self._path.append(_round_point(point))
        stroke = BrushStroke(
            self._bscan.index, self._target, tuple(self._path), self._radius_px, erase=self._erase
        )
        if not is_finished:
            self._bscan.preview_mark(stroke)
            return
        self._bscan.preview_mark(None)
        segmentation = self._bscan.segmentation
        # A stroke without effect would list the B-scan as edited.
        if segmentation and stroke.has_effect(segmentation.lesions):
            self._bscan.save_mark(stroke)

    def handle_click(self, point: Point, button: Qt.MouseButton, *, is_double: bool) -> bool:
        if button == Qt.MouseButton.LeftButton and self.begin_drag(point):
            self.continue_drag(point, is_finished=True)
        return True

    def handle_hover(self, point: Point | None) -> Qt.CursorShape:
        self._cursor.setVisible(point is not None and self._bscan.can_edit)
        self._cursor.setPos(*point or (0, 0))
        return _get_edit_cursor(self._bscan)


class _ControlPoint(NamedTuple):
    edit: BoundaryEdit
    position: Point

    def get_other_points(self) -> list[Point]:
        return [point for point in self.edit.points if point != self.position]


class BoundaryTool(MouseTool):
    """A click adds a control point, a drag moves one, and a drag along the boundary redraws it."""

    def __init__(self, bscan: DisplayedBScan, pane: ImagePane) -> None:
        self._bscan = bscan
        self._pane = pane
        self._target: str | None = None
        self._path: list[Point] = []
        self._dragged: _ControlPoint | None = None
        self._enclosing_edit: BoundaryEdit | None = None
        self.handles = pyqtgraph.ScatterPlotItem(size=8, pen=theme.CANVAS)
        pane.add_tool_item(self.handles)
        bscan.changed.connect(self._refresh)

    def set_target(self, target: str | None) -> None:
        """None hides the control points."""
        self._target = target
        self.handles.clear()
        self._refresh()

    def begin_drag(self, point: Point) -> bool:
        self._path = [point]
        self._dragged = self._hit_test(point)
        self._enclosing_edit = self._find_enclosing_edit(point)
        return self._bscan.can_edit

    def continue_drag(self, point: Point, *, is_finished: bool) -> None:
        self._path.append(point)
        replaced: BoundaryEdit | None = None
        if self._dragged:
            replaced = self._dragged.edit
            points = [*self._dragged.get_other_points(), point]
        elif np.ptp(self._path, axis=0)[0] < 2 * self._pane.get_hit_radius():  # pulled vertically
            replaced = self._enclosing_edit
            points = [*(replaced.points if replaced else ()), point]
        else:
            points = _simplify_path(self._path)
        show = self._bscan.save_mark if is_finished else self._bscan.preview_mark
        show(self._create_edit(points), replaced)

    def handle_click(self, point: Point, button: Qt.MouseButton, *, is_double: bool) -> bool:
        hit = self._hit_test(point)
        if not self._bscan.can_edit:
            return True
        if hit and button == Qt.MouseButton.RightButton:
            self._bscan.save_mark(self._create_edit(hit.get_other_points()), hit.edit)
        elif not hit and button == Qt.MouseButton.LeftButton:
            edit = self._find_enclosing_edit(point) or next(reversed(self._get_edits()), None)
            points = [*(edit.points if edit else ()), point]
            self._bscan.save_mark(self._create_edit(points), edit)
        return True

    def handle_hover(self, point: Point | None) -> Qt.CursorShape:
        if point and self._hit_test(point):
            return Qt.CursorShape.SizeAllCursor
        return _get_edit_cursor(self._bscan)

    def _create_edit(self, points: list[Point]) -> BoundaryEdit | None:
        """Clip `points` to the image, and keep the last of each column."""
        size = self._pane.bscan.width() - 0.5, self._pane.bscan.height()
        clipped = [_round_point(np.clip(point, 0, size).tolist()) for point in points]
        unique_points = tuple(sorted({int(x): (x, y) for x, y in clipped}.values()))
        target = self._target or ILM
        return BoundaryEdit(self._bscan.index, target, unique_points) if points else None

    def _get_edits(self) -> list[BoundaryEdit]:
        return [
            edit
            for edit in self._bscan.edits
            if isinstance(edit, BoundaryEdit)
            and edit.target == self._target
            and not edit.is_interpolated
        ]

    def _find_enclosing_edit(self, point: Point) -> BoundaryEdit | None:
        edits = reversed(self._get_edits())
        return next((edit for edit in edits if min(edit.points) < point < max(edit.points)), None)

    def _get_control_points(self) -> list[_ControlPoint]:
        """Omit those that a later edit of the boundary has overwritten."""
        controls: list[_ControlPoint] = []
        for edit in self._get_edits():
            left, right = min(edit.points)[0], max(edit.points)[0]
            controls = [point for point in controls if not left <= point.position[0] <= right]
            controls += [_ControlPoint(edit, position) for position in edit.points]
        return controls

    def _hit_test(self, point: Point) -> _ControlPoint | None:
        controls = self._get_control_points()
        distances = [math.dist(point, control.position) for control in controls]
        index = find_nearest_index(distances, self._pane.get_hit_radius())
        return None if index is None else controls[index]

    def _refresh(self) -> None:
        if self._target:
            positions = [control.position for control in self._get_control_points()]
            brush = pyqtgraph.mkBrush(STYLES[self._target].color)
            self.handles.setData(pos=np.reshape(positions, (-1, 2)), brush=brush)


def _get_edit_cursor(bscan: DisplayedBScan) -> Qt.CursorShape:
    return Qt.CursorShape.CrossCursor if bscan.can_edit else Qt.CursorShape.ForbiddenCursor


def _round_point(point: Point) -> Point:
    return round(point[0], 2), round(point[1], 2)


def _simplify_path(path: list[Point]) -> list[Point]:
    """Reduce a freehand path to control points, with the Douglas-Peucker algorithm."""
    points = cv2.approxPolyDP(np.array(path, np.float32), _SIMPLIFICATION_TOLERANCE_PX, False)
    return [(x, y) for x, y in points.reshape(-1, 2).tolist()]
