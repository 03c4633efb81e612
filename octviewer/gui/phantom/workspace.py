"""The Phantom workspace: parameters on the left, the B-scan in the center, analysis tabs below."""

from contextlib import suppress
from itertools import permutations
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QCloseEvent, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QSplitter, QTabWidget, QWidget

from octviewer.gui.phantom.control_panel import ControlPanel
from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.export_dialog import ExportDialog
from octviewer.gui.phantom.fit_controller import FitController
from octviewer.gui.phantom.fundus_panel import FundusPanel
from octviewer.gui.phantom.live_panels import SignalPanel, StagesPanel
from octviewer.gui.phantom.preview import Preview
from octviewer.gui.phantom.reference_scans import ReferenceScans
from octviewer.gui.phantom.statistics_panel import StatisticsPanel
from octviewer.gui.phantom.sweep_panel import SweepPanel
from octviewer.gui.phantom.task_bar import TaskBar
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.widgets.buttons import (
    create_button,
    create_column_layout,
    create_container,
    create_row_layout,
)
from octviewer.gui.widgets.text import TextFilter


class PhantomWorkspace(QSplitter):
    scans_chosen = Signal(list)
    """With paths to open in the Review workspace."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__(childrenCollapsible=False, handleWidth=1)
        self._text_filter = text_filter = TextFilter(self)
        self.editor = editor = PhantomEditor(self)
        self.preview = Preview(editor, session, self)  # first, so its slot runs first on a change
        self.reference = ReferenceScans(text_filter, self)
        self.fit_controller = FitController(editor, self.reference, TaskBar(text_filter))
        self.control_panel = ControlPanel(editor, text_filter)
        self.fundus_panel = FundusPanel(editor)
        self.export_task = TaskBar(text_filter, "Open in Review")
        self.export_dialog = ExportDialog(editor, self.export_task, self)
        self.export_button = create_button(
            "Export…", self.export_dialog.open, "Export a labelled data set"
        )
        self.stages_panel = StagesPanel(editor)
        self.signal_panel = SignalPanel(editor)
        self.statistics_panel = StatisticsPanel(editor, self.reference)
        self.sweep_panel = SweepPanel(editor, self.reference, TaskBar(text_filter))
        self.tabs = QTabWidget()
        self.tabs.addTab(self.stages_panel, "Image formation")
        self.tabs.addTab(self.signal_panel, "A-scan and speckle")
        self.tabs.addTab(self.statistics_panel, "Statistics")
        self.tabs.addTab(self.sweep_panel, "Parameter sweep")

        right = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=1)
        right.addWidget(self._create_center_widget())
        right.addWidget(self.tabs)
        right.setSizes([6600, 3400])
        self.addWidget(self.control_panel)
        self.addWidget(right)
        self.setStretchFactor(1, 1)
        self.setSizes([420, 940])

        self.signal_panel.column_marked.connect(self.preview.mark_column)
        self.preview.view.point_picked.connect(self.signal_panel.select_column)
        self.reference.opened.connect(self._on_reference_opened)
        self.reference.changed.connect(self._arrange_views)
        self.export_task.action_triggered.connect(self._open_export_in_review)
        views = self.preview.view, self.reference.view, *self.stages_panel.views
        for source, target in permutations(views, 2):
            source.viewport_changed.connect(target.set_viewport)

    def open_paths(self, paths: list[Path]) -> None:
        """Open dropped paths: `.toml` files as presets, and the rest as reference scans."""
        presets = [path for path in paths if path.suffix.casefold() == ".toml"]
        for path in presets:
            self.editor.open_preset(str(path))
        if scans := [path for path in paths if path not in presets]:
            self.reference.open_paths(scans)

    def showEvent(self, event: QShowEvent) -> None:
        self.preview.request_render()

    def closeEvent(self, event: QCloseEvent) -> None:
        with suppress(OSError):  # a full disk must not prevent the window from closing
            self.editor.save_last_used()

    def set_deidentified(self, enabled: bool) -> None:
        self._text_filter.set_enabled(enabled=enabled)
        self.export_dialog.set_deidentified(enabled=enabled)

    def _on_reference_opened(self) -> None:
        self.tabs.setCurrentWidget(self.statistics_panel)
        self.preview.heatmap_checkbox.setChecked(False)  # it would cover the lesion to compare

    def _arrange_views(self) -> None:
        """Stack the two views vertically if the real B-scan is wide."""
        bscan = self.reference.current
        is_wide = bscan and bscan.image.shape[1] > 2 * bscan.image.shape[0]
        direction = QHBoxLayout.Direction
        self._view_layout.setDirection(direction.TopToBottom if is_wide else direction.LeftToRight)

    def _open_export_in_review(self) -> None:
        self.scans_chosen.emit([self.export_dialog.output_directory])

    def _create_center_widget(self) -> QWidget:
        preview = self.preview
        reference = self.reference
        overlays = preview.heatmap_checkbox, preview.boundaries_checkbox, preview.masks_checkbox
        navigation = reference.previous_button, reference.next_button, reference.menu_button
        actions = self.fit_controller.button, self.export_button
        toolbar = create_row_layout(*overlays, None, *navigation, *actions, margins=(10, 6, 8, 6))
        toolbar.insertSpacing(2, 8)
        toolbar.insertSpacing(1, 8)
        self._view_layout = views = create_row_layout(preview.view, reference.view, spacing=0)
        task_bars = reference.task, self.fit_controller.task, self.export_task
        center = create_column_layout(toolbar, views, *task_bars, stretch=views, spacing=0)

        panels = preview.prediction_panel, self.fundus_panel
        column = create_column_layout(
            *panels, stretch=self.fundus_panel, spacing=12, margins=(12, 12, 12, 6)
        )
        sidebar = create_container(column)
        sidebar.setFixedWidth(226)
        return create_container(create_row_layout(center, sidebar, stretch=center, spacing=0))
