"""Drawing, dragging, naming and deleting calipers."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pyqtgraph
from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QInputDialog, QLineEdit, QMenu, QWidget

from octviewer.gui import theme
from octviewer.gui.review.canvas import ImagePane
from octviewer.gui.review.displayed_bscan import DisplayedBScan
from octviewer.gui.review.mouse_tool import MouseTool, find_nearest_index
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.segmentation.edits import Point
from octviewer.storage.annotations import MAX_CALIPER_NAME_LENGTH, Annotations, Caliper

_SNAP_DEGREES = 4
_COLOR = "#ffffff"


class _Hit(NamedTuple):
    caliper: Caliper
    part: Literal["start", "end", "line"]


class CaliperTool(MouseTool):
    """Existing calipers can be changed in Pan mode too, where `creates_calipers` is False."""

    def __init__(self, bscan: DisplayedBScan, pane: ImagePane, parent: QWidget) -> None:
        self.creates_calipers = False
        self.labels: list[pyqtgraph.TextItem] = []
        self._bscan = bscan
        self._pane = pane
        self._parent = parent
        self._selected: Caliper | None = None
        self._dragged: _Hit | None = None
        """None while a new caliper is drawn."""
        self._drag_start: Point = (0, 0)
        self._lines = pyqtgraph.PlotCurveItem(
            pen=pyqtgraph.mkPen(_COLOR, width=1.5), connect="pairs", antialias=True
        )
        self._handles = pyqtgraph.ScatterPlotItem(symbol="s", pen=theme.CANVAS)
        pane.add_tool_item(self._lines)
        pane.add_tool_item(self._handles)
        bscan.changed.connect(self._refresh)

    def begin_drag(self, point: Point) -> bool:
        self._dragged = self._hit_test(point)
        self._drag_start = point
        return self._bscan.can_annotate and (self.creates_calipers or self._dragged is not None)

    def continue_drag(self, point: Point, *, is_finished: bool) -> None:
        self._selected = self._build_dragged_caliper(point)
        show = self._bscan.save_mark if is_finished else self._bscan.preview_mark
        show(self._selected, self._dragged.caliper if self._dragged else None)

    def handle_click(self, point: Point, button: Qt.MouseButton, *, is_double: bool) -> bool:
        hit = self._hit_test(point)
        self._selected = hit.caliper if hit else None
        self._refresh()
        if hit and button == Qt.MouseButton.RightButton:
            self._open_context_menu()
        elif hit and is_double:
            self.rename_selected()
        return hit is not None

    def handle_hover(self, point: Point | None) -> Qt.CursorShape:
        if point and self._hit_test(point):
            return Qt.CursorShape.SizeAllCursor
        return Qt.CursorShape.CrossCursor if self.creates_calipers else Qt.CursorShape.ArrowCursor

    def delete_selected(self) -> None:
        if self._selected in self._bscan.marks:
            self._bscan.save_mark(None, self._selected)

    def rename_selected(self) -> None:
        """Does nothing while patient details are hidden, since the dialog shows the name."""
        caliper = self._selected
        bscan = self._bscan
        if caliper is None or caliper not in bscan.marks or bscan.controller.is_deidentified:
            return
        identity = bscan.controller.identity

        def save_name(name: str) -> None:
            # The displayed volume may change behind the dialog.
            if bscan.controller.identity == identity and caliper in bscan.marks:
                self._selected = replace(caliper, name=" ".join(name.split()))
                bscan.save_mark(self._selected, caliper)

        dialog = QInputDialog(self._parent)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle("Caliper")
        dialog.setLabelText("Name")
        dialog.setTextValue(caliper.name)
        for field in dialog.findChildren(QLineEdit):
            field.setMaxLength(MAX_CALIPER_NAME_LENGTH)
        dialog.textValueSelected.connect(save_name)
        dialog.open()

    def _open_context_menu(self) -> None:
        menu = QMenu(self._parent)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        rename_action = add_menu_action(menu, "Name…\tF2", self.rename_selected)
        rename_action.setEnabled(not self._bscan.controller.is_deidentified)
        add_menu_action(menu, "Delete\tDel", self.delete_selected)
        menu.popup(QCursor.pos())

    def _build_dragged_caliper(self, point: Point) -> Caliper:
        size = np.array([self._pane.bscan.width(), self._pane.bscan.height()])

        def clip(position: Point | np.ndarray) -> Point:
            x, y = np.clip(position, 0, size).tolist()
            return x, y

        if self._dragged is None:
            start = clip(self._drag_start)
            return Caliper(self._bscan.index, start, _snap_to_axis(start, clip(point)))
        caliper, part = self._dragged
        ends = np.array([caliper.start, caliper.end])
        delta = np.subtract(point, self._drag_start)
        if part == "line":
            ends += np.clip(delta, -ends.min(axis=0), size - ends.max(axis=0))
            return replace(caliper, start=clip(ends[0]), end=clip(ends[1]))
        if part == "start":
            return replace(caliper, start=_snap_to_axis(caliper.end, clip(ends[0] + delta)))
        return replace(caliper, end=_snap_to_axis(caliper.start, clip(ends[1] + delta)))

    def _get_calipers(self) -> list[Caliper]:
        return [mark for mark in self._bscan.marks if isinstance(mark, Caliper)]

    def _hit_test(self, point: Point) -> _Hit | None:
        """An end takes precedence over a line."""
        calipers = self._get_calipers()
        radius = self._pane.get_hit_radius()
        ends = [end for caliper in calipers for end in (caliper.start, caliper.end)]
        index = find_nearest_index([math.dist(point, end) for end in ends], radius)
        if index is not None:
            return _Hit(calipers[index // 2], "end" if index % 2 else "start")
        index = find_nearest_index([_compute_distance(point, line) for line in calipers], radius)
        return None if index is None else _Hit(calipers[index], "line")

    def _refresh(self) -> None:
        calipers = self._get_calipers()
        if self._selected not in calipers:
            self._selected = None
        if not (calipers or self.labels):
            return
        ends = np.reshape([(caliper.start, caliper.end) for caliper in calipers], (-1, 2))
        is_selected = np.repeat([caliper == self._selected for caliper in calipers], 2)
        self._lines.setData(*ends.T)
        self._handles.setData(
            pos=ends,
            size=np.where(is_selected, 9, 6),
            brush=[pyqtgraph.mkBrush(theme.ACCENT if flag else _COLOR) for flag in is_selected],
        )
        while self.labels:
            self._pane.removeItem(self.labels.pop())
        controller = self._bscan.controller
        volume = controller.volume
        spacing_um = (volume.axial_um, volume.lateral_um) if volume else (None, None)
        for caliper in controller.privacy_filter(Annotations(marks=(*calipers,))).get_calipers():
            text = caliper.format_label(*spacing_um)
            label = pyqtgraph.TextItem(text, _COLOR, anchor=(0.5, 1.3), fill="#000000b0")
            label.setPos(*_get_label_position(caliper))
            self._pane.add_tool_item(label)
            self.labels.append(label)


def _get_label_position(caliper: Caliper) -> Point:
    """Above the upper end, where the label covers the least retina, or above a level line."""
    (x, y), (other_x, other_y) = sorted([caliper.start, caliper.end], key=lambda end: end[1])
    return (x + other_x) / 2 if y == other_y else x, y


def _compute_distance(point: Point, caliper: Caliper) -> float:
    span = np.subtract(caliper.end, caliper.start)
    offset = np.subtract(point, caliper.start)
    fraction = np.clip(offset @ span / max(span @ span, 1e-9), 0, 1)
    return float(np.hypot(*(offset - fraction * span)))


def _snap_to_axis(fixed: Point, moved: Point) -> Point:
    """Snap a line within `_SNAP_DEGREES` of an image axis to that axis."""
    dx, dy = np.abs(np.subtract(moved, fixed))
    angle = np.degrees(np.arctan2(dy, dx))
    x = fixed[0] if angle > 90 - _SNAP_DEGREES else moved[0]
    return x, fixed[1] if angle < _SNAP_DEGREES else moved[1]
