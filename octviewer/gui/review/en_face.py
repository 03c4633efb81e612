"""The fundus image or an en face map, with the scan line and the ETDRS grid."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QMouseEvent,
    QPainter,
    QPainterPath,
    QPaintEvent,
    QPen,
    QTransform,
)
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from octviewer.gui import theme
from octviewer.gui.review.volume_controller import VolumeController, VolumeState
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.images import ColorBar, Legend, array_to_qimage
from octviewer.gui.widgets.text import capitalize_message, create_label
from octviewer.measurement.etdrs import RADII_MM
from octviewer.measurement.measurements import (
    GRID_SPOKES_MM,
    GridOffset,
    Measurements,
    SectorValues,
    get_scan_lines,
)
from octviewer.presentation.en_face import EnFaceKind, compute_grid_values
from octviewer.presentation.measurement_text import format_center, format_volume_nl
from octviewer.scans.volume import Laterality, ScanPattern


class EnFaceView(QWidget):
    bscan_selected = Signal(int)
    center_moved = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.state: VolumeState | None = None
        self.measurements: Measurements | None = None
        """Updated while the grid is dragged, ahead of `state`."""
        self._bscan_index = 0
        self._notice = ""
        self._drag_start_mm: QPointF | None = None
        self.setMinimumSize(180, 140)
        self.setMouseTracking(True)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAccessibleName("En face view")

    def sizeHint(self) -> QSize:
        return QSize(270, 270)

    def set_state(self, state: VolumeState | None, bscan_index: int, notice: str = "") -> None:
        if state is not self.state:
            self.state = state
            self._drag_start_mm = None
            self.measurements = state.measurements if state else None
        self._bscan_index = bscan_index
        self._notice = notice
        self.update()

    def get_mm_to_widget_transform(self) -> QTransform:
        rect = self._get_visible_rect()
        scale = min(self.width() / rect.width(), self.height() / rect.height())
        shift = QRectF(self.rect()).center() - rect.center() * scale
        return QTransform(scale, 0, 0, scale, shift.x(), shift.y())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._drag_start_mm = self._hit_test_center(event)
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.state is None or self.measurements is None:
            return
        if not event.buttons():
            is_on_center = self._hit_test_center(event) is not None
            shapes = Qt.CursorShape
            self.setCursor(shapes.SizeAllCursor if is_on_center else shapes.PointingHandCursor)
        elif self._drag_start_mm is not None:
            delta = self._get_position_mm(event) - self._drag_start_mm
            offset = self.state.measurements.center_offset
            center = GridOffset(offset.right_mm + delta.x(), offset.down_mm + delta.y())
            self.measurements = replace(self.measurements, center_offset=center)
            self.update()
        elif self._shows_lines():
            self.bscan_selected.emit(self._find_nearest_bscan(self._get_position_mm(event)))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        drag_start_mm = self._drag_start_mm
        self._drag_start_mm = None
        if drag_start_mm is None or self.state is None or self.measurements is None:
            return
        if self.measurements.center_offset == self.state.measurements.center_offset:
            self.bscan_selected.emit(self._find_nearest_bscan(drag_start_mm))
        else:
            self.center_moved.emit(self.measurements.center_offset)

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.CANVAS))
            hints = QPainter.RenderHint
            painter.setRenderHints(hints.Antialiasing | hints.SmoothPixmapTransform)
            if self.state and self.measurements:
                self._paint_map(painter, self.state, self.measurements)
            if self._notice:
                painter.setPen(QColor(theme.TEXT))
                flags = (
                    Qt.AlignmentFlag.AlignBottom
                    | Qt.AlignmentFlag.AlignHCenter
                    | Qt.TextFlag.TextWordWrap
                )
                box = painter.boundingRect(self.rect().adjusted(8, 8, -8, -8), flags, self._notice)
                painter.fillRect(box.adjusted(-5, -2, 5, 2), QColor(0, 0, 0, 190))
                painter.drawText(box, flags, self._notice)

    def _paint_map(self, painter: QPainter, state: VolumeState, measurements: Measurements) -> None:
        transform = self.get_mm_to_widget_transform()
        fundus = state.analysis.fundus
        if fundus and (self._is_registered() or not state.en_face_image):
            painter.drawImage(
                transform.mapRect(self._get_fundus_rect()), array_to_qimage(fundus.image)
            )
        if en_face_image := state.en_face_image:
            left, top, right, bottom = en_face_image.extent_mm
            rect = QRectF(left, top, right - left, bottom - top)
            painter.drawImage(transform.mapRect(rect), array_to_qimage(en_face_image.rgba))
        if self._shows_lines() and self._bscan_index < measurements.volume.bscan_count:
            start, end = (
                transform.map(QPointF(*point))
                for point in get_scan_lines(measurements.volume)[self._bscan_index]
            )
            painter.setPen(QPen(QColor(theme.WARNING), 1.5))
            if measurements.volume.pattern == ScanPattern.CIRCLE:
                radius = float(np.hypot(start.x() - end.x(), start.y() - end.y()))
                painter.drawEllipse(end, radius, radius)
            else:
                painter.drawLine(start, end)
                painter.drawEllipse(start, 2, 2)  # the B-scan's left edge
        if self._shows_grid():
            center = transform.map(QPointF(*measurements.center_mm))
            kind = state.en_face_kind
            format_value = format_volume_nl if kind.lesion_names else "{:.0f}".format
            sectors = compute_grid_values(kind, measurements)
            paint_etdrs_grid(painter, center, transform.m11(), sectors, format_value)

    def _is_registered(self) -> bool:
        """Whether the scan lines are registered to the fundus image."""
        analysis = self.state.analysis if self.state else None
        return bool(
            analysis and analysis.fundus and analysis.fundus.size_mm and analysis.volume.scan_lines
        )

    def _shows_lines(self) -> bool:
        state = self.state
        return bool(
            state and (state.en_face_image or self._is_registered() or not state.analysis.fundus)
        )

    def _shows_grid(self) -> bool:
        state = self.state
        return bool(state and state.en_face_kind.has_grid and state.measurements.has_grid)

    def _get_fundus_rect(self) -> QRectF:
        assert self.state is not None
        assert self.state.analysis.fundus is not None
        fundus = self.state.analysis.fundus
        return QRectF(0, 0, *(fundus.size_mm or fundus.image.shape[::-1]))

    def _get_visible_rect(self) -> QRectF:
        assert self.state is not None
        if self.state.analysis.fundus and not self.state.en_face_image:
            return self._get_fundus_rect()
        endpoints = np.reshape(get_scan_lines(self.state.measurements.volume), (-1, 2))
        midpoint = (endpoints.min(axis=0) + endpoints.max(axis=0)) / 2
        side = np.ptp(endpoints, axis=0).max()
        side = 1.04 * max(side, 2 * RADII_MM[-1] * self._shows_grid(), 0.1)
        return QRectF(midpoint[0] - side / 2, midpoint[1] - side / 2, side, side)

    def _get_position_mm(self, event: QMouseEvent) -> QPointF:
        return self.get_mm_to_widget_transform().inverted()[0].map(event.position())

    def _hit_test_center(self, event: QMouseEvent) -> QPointF | None:
        if self.measurements is None or not self._shows_grid():
            return None
        offset = self._get_position_mm(event) - QPointF(*self.measurements.center_mm)
        return (
            self._get_position_mm(event)
            if np.hypot(offset.x(), offset.y()) <= RADII_MM[0]
            else None
        )

    def _find_nearest_bscan(self, point: QPointF) -> int:
        assert self.measurements is not None
        starts, endpoints = np.swapaxes(get_scan_lines(self.measurements.volume), 0, 1)
        spans = endpoints - starts
        offsets = np.array([point.x(), point.y()]) - starts
        projections = (offsets * spans).sum(axis=1) / np.maximum((spans**2).sum(axis=1), 1e-12)
        return int(np.hypot(*(offsets - projections.clip(0, 1)[:, None] * spans).T).argmin())


def paint_etdrs_grid(
    painter: QPainter,
    center: QPointF,
    pixels_per_mm: float,
    sectors: SectorValues,
    format_value: Callable[[float], str],
) -> None:
    """A sector that was not measured shows a dash."""
    painter.setPen(QPen(QColor(255, 255, 255, 170), 1))
    for radius in RADII_MM:
        painter.drawEllipse(center, radius * pixels_per_mm, radius * pixels_per_mm)
    for start, end in GRID_SPOKES_MM * pixels_per_mm:
        painter.drawLine(center + QPointF(*start), center + QPointF(*end))
    font = painter.font()
    font.setPixelSize(
        min(max(round(0.45 * pixels_per_mm), 9), 12)
    )  # adjacent labels are 1 mm apart
    font.setBold(True)
    for sector, mean in sectors.items():
        text_path = QPainterPath()
        text_path.addText(0, 0, font, "–" if mean is None else format_value(mean))
        position = center + QPointF(*sector.label_position_mm) * pixels_per_mm
        text_path.translate(position - text_path.boundingRect().center())
        painter.strokePath(text_path, QPen(QColor(0, 0, 0, 200), 3, j=Qt.PenJoinStyle.RoundJoin))
        painter.fillPath(text_path, QColor("white"))


_ORIENTATION_CAPTIONS = {
    Laterality.RIGHT: "Temporal left, nasal right.",
    Laterality.LEFT: "Nasal left, temporal right.",
    None: "Laterality unknown.",
}


class EnFacePanel(QWidget):
    def __init__(self, controller: VolumeController) -> None:
        super().__init__()
        self._controller = controller
        self._bscan_index = 0
        self.view_box = ValueComboBox("En face map", {kind: kind.value for kind in EnFaceKind})
        self.recenter_button = QPushButton("Reset grid")
        self.recenter_button.setToolTip("Center the grid on the fovea again")
        self.recenter_button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.map = EnFaceView()
        self.color_bar = ColorBar()
        self.caption = create_label(role="muted", wrap=True)
        controls = QHBoxLayout()
        controls.addWidget(self.view_box, 1)
        controls.addWidget(self.recenter_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 8, 0, 0)
        layout.addLayout(controls)
        layout.addWidget(self.map, 1)
        layout.addWidget(self.color_bar)
        layout.addWidget(self.caption)
        self.view_box.currentIndexChanged.connect(
            lambda: controller.set_en_face_kind(self.view_box.value)
        )
        self.recenter_button.clicked.connect(lambda: controller.delete_setting(GridOffset))
        self.map.center_moved.connect(controller.save_annotation)
        controller.changed.connect(self._refresh)

    def set_bscan_index(self, bscan_index: int) -> None:
        self._bscan_index = bscan_index
        self._refresh()

    def _refresh(self) -> None:
        controller = self._controller
        state = controller.state
        en_face_image = state.en_face_image if state else None
        self.map.set_state(state, self._bscan_index, self._get_notice())
        self.color_bar.set_legend(
            Legend(en_face_image.title, en_face_image.scale, en_face_image.colormap)
            if en_face_image
            else None
        )
        self.recenter_button.setVisible(controller.annotations.grid_offset is not None)
        caption = ""
        if state and en_face_image and not state.measurements.volume.scan_lines:
            caption = "Not to scale: the B-scan positions are unknown."
        elif state and en_face_image and state.en_face_kind.has_grid:
            unit = " Grid in nL." if state.en_face_kind.lesion_names else ""
            caption = _ORIENTATION_CAPTIONS[state.measurements.volume.laterality] + unit
        has_grid = state and state.en_face_kind.has_grid and state.measurements.has_grid
        tooltip = (
            f"{format_center(state.measurements)}. Drag the grid’s center to move it."
            if state and has_grid
            else ""
        )
        self.map.setToolTip(tooltip)
        notes = state.measurements.volume.notes if state else ()
        self.caption.setText(
            " ".join(
                [caption, *(f"{capitalize_message(note).removesuffix('.')}." for note in notes)]
            )
        )

    def _get_notice(self) -> str:
        controller = self._controller
        state = controller.state
        volume = controller.volume
        if volume is None or (state and state.en_face_image):
            return ""
        has_fundus = bool(state and state.analysis.fundus)
        if volume.bscan_count == 1 or controller.en_face_kind == EnFaceKind.FUNDUS:
            return "" if has_fundus or controller.is_busy else "No fundus image."
        if controller.en_face_kind.has_grid and not volume.axial_um:
            return "This map requires the pixel spacing: click Spacing…"
        return (
            "Segmenting…"
            if controller.is_busy or not state
            else "This scan pattern has no en face map."
        )
