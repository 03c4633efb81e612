"""The B-scan canvas's segmentation display and mouse tools, and the buttons that select them."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPushButton, QWidget

from octviewer.gui.review.caliper_tool import CaliperTool
from octviewer.gui.review.canvas import BScanCanvas
from octviewer.gui.review.displayed_bscan import DisplayedBScan
from octviewer.gui.review.edit_bar import EDIT_TOOLS, TOOL_HINTS, EditBar, Tool
from octviewer.gui.review.edit_tools import BoundaryTool, BrushTool
from octviewer.gui.review.mouse_tool import MouseTool
from octviewer.gui.review.scale_dialog import ScaleDialog
from octviewer.gui.review.segmentation_layer import SegmentationLayer, SegmentationLegend
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.buttons import create_button, create_row_layout
from octviewer.measurement.thickness import compute_thickness_um
from octviewer.presentation.measurement_text import format_layer_name
from octviewer.presentation.outlines import BOUNDARY_STYLES, LESION_STYLES
from octviewer.segmentation.classes import CLASS_NAMES, UNKNOWN
from octviewer.storage.annotations import EnteredGeometry

_OUTER_CLASSES = "VITREOUS", "CHOROID"


class MeasurementBar(QWidget):
    """The owner adds `edit_bar`, `legend` and `scale_button` to its own layout."""

    message_posted = Signal(str)

    def __init__(self, controller: VolumeController, canvas: BScanCanvas) -> None:
        super().__init__()
        self._controller = controller
        self._canvas = canvas
        self._pane = pane = canvas.main_pane
        self.tool = Tool.PAN
        self._latest_edit_tool = Tool.BRUSH
        self.bscan = DisplayedBScan(controller, self)
        self.layer = SegmentationLayer(pane)
        self.legend = SegmentationLegend()
        self.edit_bar = EditBar(self.bscan, self.select_tool)
        self.caliper_tool = CaliperTool(self.bscan, pane, self)
        self.boundary_tool = BoundaryTool(self.bscan, pane)
        self._brush_tool = BrushTool(self.bscan, pane)
        self.lesions_button = _create_toggle(
            "Lesions", self._refresh, "Outline IRF, SRF, SHRM and PED (O)"
        )
        self.boundaries_button = _create_toggle(
            "Layers", self._refresh, "Show the layer boundaries (L)"
        )
        self.caliper_button = _create_toggle(
            "Caliper", lambda: self._toggle_tool(Tool.CALIPER), "Measure a distance (M)"
        )
        self.edit_button = _create_toggle(
            "Edit",
            lambda: self._toggle_tool(self._latest_edit_tool),
            "Correct the segmentation with the brush (P), the eraser (E) or control points (I, B)",
        )
        self.scale_button = create_button(
            "Spacing…", self._open_scale_dialog, "Enter the pixel spacing and laterality"
        )
        self.lesions_button.setChecked(True)
        self.boundaries_button.toggled.connect(self._refresh)  # the settings can also check it
        self.setLayout(
            create_row_layout(
                self.lesions_button, self.boundaries_button, self.caliper_button, self.edit_button
            )
        )
        self.edit_bar.changed.connect(self._configure_tools)
        self.edit_bar.message_posted.connect(self.message_posted)
        self.bscan.changed.connect(self._refresh)
        self.bscan.replaced.connect(pane.cancel_drag)
        self.select_tool(Tool.PAN)

    def select_tool(self, tool: Tool) -> None:
        """Discards a drag in progress."""
        if tool != self.tool:
            self.message_posted.emit(TOOL_HINTS[tool])
        self.tool = tool
        if tool in EDIT_TOOLS:
            self._latest_edit_tool = tool
        self.caliper_button.setChecked(tool == Tool.CALIPER)
        self.edit_button.setChecked(tool in EDIT_TOOLS)
        self.edit_bar.set_tool(tool)
        self._configure_tools()

    def select_boundary(self, name: str) -> None:
        self.edit_bar.boundary_box.set_value(name)
        self.select_tool(Tool.BOUNDARY)

    def format_readout(self, pixel: tuple[int, int] | None) -> list[str]:
        """Return the class at `pixel` and the retinal thickness of its A-scan."""
        segmentation = self.bscan.segmentation
        volume = self._controller.volume
        if not (pixel and segmentation and volume):
            return []
        x, y = pixel
        if not (y < segmentation.lesions.shape[0] and x < segmentation.lesions.shape[1]):
            return []
        parts = []
        if (class_index := segmentation.get_class(x, y)) != UNKNOWN:
            name = CLASS_NAMES[class_index]
            parts.append(name.capitalize() if name in _OUTER_CLASSES else format_layer_name(name))
        thickness = compute_thickness_um(segmentation.boundaries, volume.axial_um or 1)[x]
        if np.isnan(thickness):
            return [*parts, "not segmented"]
        return [*parts, f"thickness {thickness:.0f} {'µm' if volume.axial_um else 'px'}"]

    def _toggle_tool(self, tool: Tool) -> None:
        self.select_tool(Tool.PAN if tool == self.tool else tool)

    def _configure_tools(self) -> None:
        tool = self.tool
        edit_bar = self.edit_bar
        self.caliper_tool.creates_calipers = tool == Tool.CALIPER
        self.boundary_tool.set_target(edit_bar.target if tool == Tool.BOUNDARY else None)
        self._brush_tool.configure(
            edit_bar.lesion_box.value, edit_bar.radius.value(), erase=tool == Tool.ERASER
        )
        mouse_tools: dict[Tool, MouseTool] = {
            Tool.BRUSH: self._brush_tool,
            Tool.ERASER: self._brush_tool,
            Tool.BOUNDARY: self.boundary_tool,
        }
        self._pane.set_tool(mouse_tools.get(tool, self.caliper_tool))
        self.bscan.preview_mark(None)

    def _list_displayed_names(self) -> list[str]:
        """An edit tool shows what it can change, regardless of the toggles."""
        names: list[str] = []
        if self.lesions_button.isChecked() or self.tool in EDIT_TOOLS:
            names += LESION_STYLES
        if self.boundaries_button.isChecked() or self.tool == Tool.BOUNDARY:
            names += BOUNDARY_STYLES
        return names

    def _refresh(self) -> None:
        bscan = self.bscan
        scene = bscan.scene
        segmentation = bscan.segmentation
        volume = self._controller.volume if scene else None
        self.setEnabled(scene is not None)
        for button in (self.caliper_button, self.edit_button, self.scale_button):
            button.setEnabled(bscan.can_annotate)
        self._canvas.set_pixel_spacing(
            *(volume.axial_um, volume.lateral_um) if volume else (None, None)
        )
        names = self._list_displayed_names()
        self.layer.show_segmentation(scene, segmentation, names, self.edit_bar.target)
        self.legend.set_entries(
            names,
            self._format_status(),
            has_unsegmented=not self.layer.unsegmented.path().isEmpty(),
        )

    def _format_status(self) -> str:
        edits = self.bscan.edits
        if self.bscan.scene and not self.bscan.can_edit and (edits or self.edit_bar.target):
            return "Segmenting the volume…"
        if edits:
            return "Interpolated" if all(edit.is_interpolated for edit in edits) else "Edited"
        return ""

    def _open_scale_dialog(self) -> None:
        controller = self._controller
        identity = controller.identity

        def save_geometry(geometry: EnteredGeometry) -> None:
            if controller.identity == identity:  # the volume may change behind the dialog
                controller.save_annotation(geometry)

        if controller.source_volume:
            dialog = ScaleDialog(controller.source_volume, controller.annotations.geometry, self)
            dialog.entered.connect(save_geometry)
            dialog.open()


def _create_toggle(text: str, slot: Callable[[], object], tooltip: str) -> QPushButton:
    button = create_button(text, slot, tooltip)
    button.setCheckable(True)
    return button
