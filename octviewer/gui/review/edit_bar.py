"""The controls for editing a segmentation. The bar is visible while one of its tools is active."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from importlib import import_module
from typing import get_args

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSlider, QWidget

from octviewer.classification.aggregation import format_bscan_indices
from octviewer.gui.review.displayed_bscan import DisplayedBScan
from octviewer.gui.widgets.buttons import create_button, create_icon_button, create_row_layout
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.workers import LatestTaskRunner
from octviewer.presentation.outlines import BOUNDARY_STYLES, STYLES
from octviewer.segmentation.edits import MAX_BRUSH_RADIUS_PX, Edit, LesionName
from octviewer.segmentation.interpolation import find_outdated_edits, interpolate_edits
from octviewer.storage.annotations import Annotations, Mark
from octviewer.storage.identity import VolumeIdentity


class Tool(StrEnum):
    PAN = "Pan"
    CALIPER = "Caliper"
    BRUSH = "Brush"
    ERASER = "Eraser"
    BOUNDARY = "Boundary"


EDIT_TOOLS = Tool.BRUSH, Tool.ERASER, Tool.BOUNDARY
TOOL_HINTS = {
    Tool.PAN: "",
    Tool.CALIPER: "Drag to measure. Double-click a caliper to name it; Delete removes it.",
    Tool.BRUSH: "Drag to paint. [ and ] resize the brush; T selects the next class.",
    Tool.ERASER: "Drag to erase this class. [ and ] resize the eraser; T selects the next class.",
    Tool.BOUNDARY: "Click to add a control point, drag to move it, right-click to delete it. "
    "Or draw along the boundary.",
}


class EditBar(QWidget):
    changed = Signal()
    """The target or the brush size has changed."""
    message_posted = Signal(str)

    def __init__(self, bscan: DisplayedBScan, select_tool: Callable[[Tool], None]) -> None:
        super().__init__()
        self._bscan = bscan
        self._controller = controller = bscan.controller
        self._tool = Tool.PAN
        self._interpolation_runner = LatestTaskRunner(self)
        self._import_runner = LatestTaskRunner(self)
        self.tool_buttons = {
            tool: create_button(tool, partial(select_tool, tool), TOOL_HINTS[tool])
            for tool in EDIT_TOOLS
        }
        self.lesion_box: ValueComboBox[LesionName] = ValueComboBox(
            "Lesion class", {name: name for name in get_args(LesionName)}
        )
        self.boundary_box = ValueComboBox(
            "Boundary", {name: style.label for name, style in BOUNDARY_STYLES.items()}
        )
        self.radius = QSlider(Qt.Orientation.Horizontal)
        self.radius.setRange(1, MAX_BRUSH_RADIUS_PX)
        self.radius.setValue(5)
        self.radius.setMaximumWidth(110)
        self.radius.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.radius.setAccessibleName("Brush size")
        self.radius.setToolTip("Brush size")
        self.interpolate_button = create_button(
            "Interpolate",
            self.interpolate,
            "Fill the B-scans between those on which this class or boundary was edited (Ctrl+I)",
        )
        self.revert_button = create_button(
            "Revert", self._revert, "Remove every segmentation edit from this B-scan"
        )
        self.undo_button = create_icon_button(
            "undo", lambda: controller.undo_marks(bscan.index), "Undo (Ctrl+Z)"
        )
        self.redo_button = create_icon_button("redo", controller.redo_marks, "Redo (Ctrl+Shift+Z)")
        layout = create_row_layout(
            *self.tool_buttons.values(),
            self.lesion_box,
            self.boundary_box,
            self.radius,
            None,
            self.interpolate_button,
            self.revert_button,
            self.undo_button,
            self.redo_button,
        )
        layout.setContentsMargins(10, 0, 10, 8)
        self.setLayout(layout)
        for button in self.tool_buttons.values():
            button.setCheckable(True)
        self.lesion_box.currentIndexChanged.connect(self.changed)
        self.boundary_box.currentIndexChanged.connect(self.changed)
        self.radius.valueChanged.connect(self.changed)
        bscan.changed.connect(self._refresh)

    @property
    def target(self) -> str | None:
        """The lesion class or boundary that the active tool edits."""
        if self._tool == Tool.BOUNDARY:
            return self.boundary_box.value
        return self.lesion_box.value if self._tool in EDIT_TOOLS else None

    def set_tool(self, tool: Tool) -> None:
        self._tool = tool
        for button_tool, button in self.tool_buttons.items():
            button.setChecked(button_tool == tool)
        self.boundary_box.setVisible(tool == Tool.BOUNDARY)
        self.lesion_box.setVisible(tool != Tool.BOUNDARY)
        self.radius.setVisible(tool != Tool.BOUNDARY)
        self.setVisible(tool in EDIT_TOOLS)
        if tool == Tool.BOUNDARY:  # otherwise the first drag would import it on the UI thread
            self._import_runner.submit(partial(import_module, "scipy.interpolate"))

    def step_target(self, step: int) -> None:
        if self.target:
            box = self.boundary_box if self._tool == Tool.BOUNDARY else self.lesion_box
            box.setCurrentIndex((box.currentIndex() + step) % box.count())

    def resize_brush(self, step: int) -> None:
        self.radius.setValue(self.radius.value() + step * max(self.radius.value() // 5, 1))

    def interpolate(self) -> None:
        controller = self._controller
        target = self.target
        if not (target and controller.state and self._bscan.can_edit):
            return
        annotations = controller.annotations
        edits = annotations.get_edits()
        self._interpolation_runner.submit(
            partial(interpolate_edits, controller.state.analysis.segmentations, edits, target),
            on_result=partial(self._save_interpolation, controller.identity, edits, target),
        )

    def _save_interpolation(
        self, identity: VolumeIdentity | None, edits: list[Edit], target: str, results: list[Edit]
    ) -> None:
        controller = self._controller
        annotations = controller.annotations
        if (identity, edits) != (controller.identity, annotations.get_edits()):
            return
        label = STYLES[target].label
        if not results:
            self.message_posted.emit(f"Edit {label} on two B-scans with others between them first.")
            return
        marks_by_bscan = _merge_interpolation(annotations, target, results)
        controller.set_marks(marks_by_bscan, self._bscan.index)
        bscans = format_bscan_indices(edit.bscan_index for edit in results)
        self.message_posted.emit(f"Interpolated {label} on {bscans}. Press Ctrl+Z to undo.")

    def _revert(self) -> None:
        bscan = self._bscan
        calipers = self._controller.annotations.get_calipers(bscan.index)
        self._controller.set_marks({bscan.index: calipers}, bscan.index)

    def _refresh(self) -> None:
        bscan = self._bscan
        volume = self._controller.source_volume
        self.interpolate_button.setVisible(bool(volume and volume.bscan_count > 2))
        self.interpolate_button.setEnabled(bscan.can_edit)
        self.revert_button.setEnabled(bool(bscan.edits))
        self.undo_button.setEnabled(self._controller.can_undo_marks or bool(bscan.marks))
        self.redo_button.setEnabled(self._controller.can_redo_marks)


def _merge_interpolation(
    annotations: Annotations, target: str, results: list[Edit]
) -> dict[int, list[Mark]]:
    """Return the marks of the affected B-scans, with `results` replacing earlier interpolation."""
    outdated = find_outdated_edits(annotations.get_edits(), target)
    marks = [mark for mark in annotations.marks if mark not in outdated] + results
    indices = {edit.bscan_index for edit in outdated + results}
    return {index: [mark for mark in marks if mark.bscan_index == index] for index in indices}
