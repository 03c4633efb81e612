"""The Review workspace's menus, which also define its keyboard shortcuts."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu

from octviewer.gui.review.edit_bar import Tool
from octviewer.gui.review.workspace import ReviewWorkspace
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.presentation.overlays import OverlayKind
from octviewer.segmentation.boundaries import BM, ILM


def populate_view_menu(menu: QMenu, review: ReviewWorkspace) -> None:
    viewer = review.viewer
    worklist = review.worklist
    add_action = partial(add_menu_action, menu)
    for action in (
        add_action("Next scan", partial(worklist.move_selection, 1), "Down"),
        add_action("Previous scan", partial(worklist.move_selection, -1), "Up"),
        add_action("Next B-scan", partial(review.scrub, 1), "Right"),
        add_action("Previous B-scan", partial(review.scrub, -1), "Left"),
        add_action(
            "First scan", lambda: worklist.move_selection(-len(worklist.model.items)), "Home"
        ),
        add_action("Last scan", lambda: worklist.move_selection(len(worklist.model.items)), "End"),
    ):
        # Scoped to the table, so that a focused slider or combo box receives the arrow keys.
        action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        worklist.table.addAction(action)
    add_action("Search", worklist.search.setFocus, "Ctrl+F")
    menu.addSeparator()
    for digit, kind in enumerate(OverlayKind):
        add_action(kind, partial(viewer.overlays.kind.set_value, kind), str(digit))
    add_action("Lesion outlines", viewer.tools.lesions_button.click, "O")
    add_action("Layer boundaries", viewer.tools.boundaries_button.click, "L")
    add_action("Side by side", viewer.side_by_side.toggle, "S")
    menu.addSeparator()
    add_action("Zoom in", partial(viewer.canvas.zoom, 1.25), "+", "=")
    add_action("Zoom out", partial(viewer.canvas.zoom, 0.8), "-")
    add_action("Fit to view", viewer.canvas.fit_to_view, "F")
    add_action("Reset zoom, window and level", viewer.reset, "R")


def populate_scan_menu(menu: QMenu, review: ReviewWorkspace) -> None:
    review_bar = review.findings.review_bar
    tools = review.viewer.tools
    add_action = partial(add_menu_action, menu)
    add_action("Agree", review_bar.agree_button.click, "A").setAutoRepeat(False)
    add_action("Correct the label…", review_bar.correct_button.click, "C")
    add_action("Write a note", review.note_guard.start_note, "N")
    menu.addSeparator()
    add_action("Second opinion", review.findings.second_opinion_box.toggle, "Ctrl+D")
    add_action("Compare two visits", review.compare_visits, "V")
    menu.addSeparator()
    for action in (
        add_action("Pan", partial(tools.select_tool, Tool.PAN), "Esc"),
        add_action("Caliper", partial(tools.select_tool, Tool.CALIPER), "M"),
        add_action("Brush", partial(tools.select_tool, Tool.BRUSH), "P"),
        add_action("Eraser", partial(tools.select_tool, Tool.ERASER), "E"),
        add_action("Edit ILM", partial(tools.select_boundary, ILM), "I"),
        add_action("Edit BM", partial(tools.select_boundary, BM), "B"),
    ):
        action.triggered.connect(lambda: review.worklist.table.setFocus())  # Esc leaves a field
    menu.addSeparator()
    add_action("Next class or boundary", partial(tools.edit_bar.step_target, 1), "T")
    add_action("Previous class or boundary", partial(tools.edit_bar.step_target, -1), "Shift+T")
    add_action("Larger brush", partial(tools.edit_bar.resize_brush, 1), "]")
    add_action("Smaller brush", partial(tools.edit_bar.resize_brush, -1), "[")
    add_action("Interpolate between edited B-scans", tools.edit_bar.interpolate, "Ctrl+I")
    add_action("Name the selected caliper…", tools.caliper_tool.rename_selected, "F2")
    add_action(
        "Delete the selected caliper", tools.caliper_tool.delete_selected, "Del", "Backspace"
    )
    menu.addSeparator()
    add_action("Undo a review, caliper or edit", review.undo, "Ctrl+Z")
    add_action("Redo a caliper or edit", review.controller.redo_marks, "Ctrl+Shift+Z", "Ctrl+Y")
    add_action("Pixel spacing and laterality…", tools.scale_button.click)
