"""Two visits side by side, with linked B-scans and zoom, and the change in thickness and fluid."""

from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QKeySequence, QPainter, QPaintEvent, QShortcut
from PySide6.QtWidgets import QDialog, QGridLayout, QHBoxLayout, QVBoxLayout, QWidget

from octviewer.gui import theme
from octviewer.gui.review.bscan_strip import BScanStrip
from octviewer.gui.review.canvas import BScanCanvas
from octviewer.gui.review.en_face import EnFacePanel, paint_etdrs_grid
from octviewer.gui.review.findings_table import FindingsTable
from octviewer.gui.review.measurement_bar import MeasurementBar
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.buttons import create_column_layout
from octviewer.gui.widgets.text import create_label, set_text_color
from octviewer.gui.workers import LatestTaskRunner, shutdown_runners
from octviewer.measurement.etdrs import RADII_MM
from octviewer.measurement.follow_up import (
    compute_thickness_change,
    find_matching_bscan,
    find_visit_mismatches,
)
from octviewer.measurement.measurements import Measurements, SectorValues
from octviewer.preprocessing.transform import InputTransform
from octviewer.presentation.formatting import format_patient, format_visit
from octviewer.presentation.measurement_text import format_changes
from octviewer.presentation.overlays import OverlayKind, OverlaySettings
from octviewer.presentation.scene import Scene
from octviewer.presentation.worklist import WorklistItem

_INITIAL_DEPTH_FRACTION = 0.5
_MIN_SEGMENTED_FRACTION = 0.9
"""Below it, missing A-scans could be mistaken for a change in fluid."""


class _VisitPanel(QWidget):
    scrubbed = Signal(int)

    def __init__(self, item: WorklistItem, session: ReviewSession) -> None:
        super().__init__()
        self.item = item
        self._session = session
        self._scene: Scene | None = None
        self.bscan_index = len(item.results) // 2
        self.controller = VolumeController(session, self)
        self._loader = LatestTaskRunner(self)
        self.title = create_label(role="title", wrap=True)
        self.canvas = BScanCanvas()
        self.strip = BScanStrip(self.controller)
        self.en_face = EnFacePanel(self.controller)
        self.table = FindingsTable(is_compact=True)
        self.tools = MeasurementBar(self.controller, self.canvas)
        header_layout = QHBoxLayout()
        header_layout.addWidget(self.title, 1)
        header_layout.addWidget(self.tools)
        header_layout.addWidget(self.tools.scale_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        header_layout.setSpacing(6)
        header_layout.setContentsMargins(0, 0, 0, 6)
        layout.addLayout(header_layout)
        layout.addWidget(self.tools.edit_bar)
        layout.addWidget(self.canvas, 1)
        layout.addWidget(self.tools.legend)
        layout.addWidget(self.strip)
        self._loader.result_ready.connect(self._show_scene)
        self.controller.changed.connect(self._refresh_header)
        session.changed.connect(self._on_session_changed)
        session.deidentification_changed.connect(self._on_deidentification_changed)
        self.canvas.scrubbed.connect(lambda steps: self.scrubbed.emit(self.bscan_index + steps))
        self.strip.bscan_selected.connect(self.scrubbed)
        self.controller.marks_restored.connect(self.scrubbed)
        self.en_face.map.bscan_selected.connect(self.scrubbed)
        self.select_bscan(self.bscan_index)

    @property
    def measurements(self) -> Measurements | None:
        return self.controller.state.measurements if self.controller.state else None

    def select_bscan(self, bscan_index: int) -> None:
        results = self.item.results
        self.bscan_index = min(max(bscan_index, 0), len(results) - 1)
        bscan_id = results[self.bscan_index].bscan_id
        task = self._session.create_scene_task(bscan_id, OverlaySettings(OverlayKind.NONE))
        self._loader.submit(task)

    def _show_scene(self, scene: Scene | None) -> None:
        is_first = self._scene is None
        self._scene = scene
        self._on_session_changed()
        self.canvas.show_scene(scene)
        if is_first and scene and scene.image is not None and scene.result.transform:
            self._zoom_to_retina(scene.result.transform)
        self.tools.bscan.set_scene(scene)
        self.en_face.set_bscan_index(self.bscan_index)

    def _zoom_to_retina(self, transform: InputTransform) -> None:
        """The canvas is short, so it shows the same fraction of each visit's depth."""
        crop, roi = transform.crop, transform.roi
        center = crop.top + crop.height * (
            roi.get_top(np.linspace(0, 1, 9)).mean() + roi.height / 2
        )
        height = _INITIAL_DEPTH_FRACTION * crop.height
        self.canvas.main_pane.setRange(QRectF(crop.left, center - height / 2, crop.width, height))

    def _refresh_header(self) -> None:
        item = self._session.privacy_filter(self.item)
        volume = self.controller.volume
        visit = format_visit(volume.laterality if volume else None, item.acquisition_date)
        self.title.setText(f"{visit}\n{format_patient(item.patient) or item.format_title()}")
        self.table.set_findings(self.controller.state.findings if self.controller.state else [])
        self.strip.set_results(self.item.results, self.bscan_index, self._session.worklist.labels)

    def _on_session_changed(self) -> None:
        if self._scene:
            self.controller.set_volume(self._scene.result, self.item)
        else:
            self.controller.set_volume(None, None)
        self._refresh_header()

    def _on_deidentification_changed(self) -> None:
        self._show_scene(None)
        self.select_bscan(self.bscan_index)


class _ThicknessChangeView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.sectors: SectorValues = {}
        self.setMinimumSize(180, 180)

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.sectors:
                px_per_mm = (min(self.width(), self.height()) - 8) / 2 / RADII_MM[-1]
                paint_etdrs_grid(
                    painter,
                    QRectF(self.rect()).center(),
                    px_per_mm,
                    self.sectors,
                    "{:+z.0f}".format,
                )
            else:
                painter.setPen(QColor(theme.MUTED))
                text = "Requires an ETDRS grid for both visits."
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, text)


class FollowUpDialog(QDialog):
    """The baseline is the earlier visit, or the first of `items` if a date is unknown."""

    def __init__(
        self, items: tuple[WorklistItem, WorklistItem], session: ReviewSession, parent: QWidget
    ) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self.setWindowTitle("Follow-up")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(parent.window().size() * 0.96)
        first_date, second_date = (item.acquisition_date for item in items)
        ordered_items = (
            items[::-1] if first_date and second_date and second_date < first_date else items
        )
        self.baseline, self.follow_up = self._visits = [
            _VisitPanel(item, session) for item in ordered_items
        ]
        self._is_aligned = False
        self.warning = create_label(role="title", wrap=True)
        self.change = _ThicknessChangeView()
        set_text_color(self.warning, theme.URGENT)
        self.change_table = FindingsTable(is_compact=True)
        columns = {
            "BASELINE": (self.baseline.table, self.baseline.en_face),
            "CHANGE (GRID: THICKNESS IN µm)": (self.change_table, self.change),
            "FOLLOW-UP": (self.follow_up.table, self.follow_up.en_face),
        }
        maps_layout = QHBoxLayout()
        maps_layout.setSpacing(48)
        for title, (table, view) in columns.items():
            heading = create_label(title, "section")
            maps_layout.addLayout(
                create_column_layout(heading, table, view, stretch=view, spacing=2), 1
            )
        layout = QGridLayout(self)
        layout.setHorizontalSpacing(14)
        layout.addWidget(self.warning, 0, 0, 1, 2)
        layout.addLayout(maps_layout, 2, 0, 1, 2)
        layout.setRowStretch(1, 6)
        layout.setRowStretch(2, 5)
        for column, (visit, other) in enumerate((self._visits, self._visits[::-1])):
            layout.addWidget(visit, 1, column)
            layout.setColumnStretch(column, 1)
            visit.en_face.caption.hide()
            visit.en_face.map.setMinimumHeight(170)
            visit.strip.link_scale(other.controller)
            visit.scrubbed.connect(partial(self._scrub, visit, other))
            visit.controller.changed.connect(self._refresh_comparison)
            visit.canvas.view_changed.connect(partial(self._sync_view, visit, other))
        self.finished.connect(lambda: shutdown_runners(self))
        for key, step in (("Left", -1), ("Right", 1)):
            QShortcut(QKeySequence(key), self, partial(self._step_bscan, step))
        session.results_invalidated.connect(self.close)

    def _step_bscan(self, step: int) -> None:
        self._scrub(self.baseline, self.follow_up, self.baseline.bscan_index + step)

    def _scrub(self, visit: _VisitPanel, other: _VisitPanel, bscan_index: int) -> None:
        visit.select_bscan(bscan_index)
        if visit.measurements and other.measurements:
            other.select_bscan(
                find_matching_bscan(visit.bscan_index, visit.measurements, other.measurements)
            )

    def _sync_view(self, visit: _VisitPanel, other: _VisitPanel) -> None:
        """Show the same relative region in `other`, whose image may have another size."""
        rows, columns = other.canvas.shape
        source_rows, source_columns = visit.canvas.shape
        if source_rows and rows:
            view_rect = visit.canvas.main_pane.viewRect()
            ratio = columns / source_columns
            other_rect = QRectF(QPointF(), view_rect.size() * ratio)
            other_rect.moveCenter(
                QPointF(view_rect.center().x() * ratio, view_rect.center().y() * rows / source_rows)
            )
            other.canvas.main_pane.setRange(other_rect, padding=0)

    def _refresh_comparison(self) -> None:
        warnings = []
        volumes = [visit.controller.volume for visit in self._visits]
        if volumes[0] and volumes[1]:  # they may be de-identified, unlike the items
            baseline = replace(volumes[0], patient=self.baseline.item.patient)
            follow_up = replace(volumes[1], patient=self.follow_up.item.patient)
            warnings = find_visit_mismatches(baseline, follow_up)
        for title, visit in zip(("Baseline", "Follow-up"), self._visits, strict=True):
            measurements = visit.measurements
            if (
                measurements
                and measurements.lesions
                and measurements.segmented_fraction < _MIN_SEGMENTED_FRACTION
            ):
                warnings.append(
                    f"{title}: {1 - measurements.segmented_fraction:.0%} not segmented."
                )
        self.warning.setText("  ".join(f"▲ {warning}" for warning in warnings))
        self.warning.setVisible(bool(warnings))
        before = self.baseline.measurements
        after = self.follow_up.measurements
        self.change.sectors = compute_thickness_change(before, after) if before and after else {}
        self.change.update()
        self.change_table.set_findings(format_changes(before, after) if before and after else [])
        if before and after and not self._is_aligned:
            self._is_aligned = True
            self._step_bscan(0)
