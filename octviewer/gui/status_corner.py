"""The right corner of the menu bar: progress, the device and the model."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QProgressBar, QPushButton, QWidget

from octviewer.gui import theme
from octviewer.gui.model_menu import format_model_title
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.widgets.buttons import create_row_layout
from octviewer.gui.widgets.text import (
    create_label,
    escape_mnemonics,
    escape_tooltip,
    set_text_color,
)


class StatusCorner(QWidget):
    message_posted = Signal(str)
    """With text for the status bar."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self.count_label = create_label(role="muted")
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedWidth(140)
        self.cancel_button = QPushButton()
        self.device_label = create_label(role="muted")
        self._fallback_reason = ""
        self.model_button = QPushButton()
        self.model_button.setProperty("role", "menu")
        progress = self.count_label, self.progress_bar, self.cancel_button
        widgets = *progress, self.device_label, self.model_button
        self.setLayout(create_row_layout(*widgets, spacing=12, margins=(0, 2, 6, 2)))
        for widget in widgets:
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.cancel_button.clicked.connect(self._toggle_analysis)
        session.changed.connect(self._refresh)
        self._refresh()

    def _toggle_analysis(self) -> None:
        if self._session.is_busy:
            self._session.cancel()
        else:
            self._session.resume()

    def _refresh_device(self) -> None:
        name = self._session.device_name
        reason = self._session.fallback_reason
        message = f"Using the CPU, because {reason}."
        self.device_label.setText(f"▲ {name}" if reason else name)
        self.device_label.setToolTip(escape_tooltip(message) if reason else "Inference device")
        set_text_color(self.device_label, theme.WARNING if reason else theme.MUTED)
        if reason and reason != self._fallback_reason:
            self.message_posted.emit(message)
        self._fallback_reason = reason

    def _refresh(self) -> None:
        session = self._session
        total_count = session.worklist.bscan_count
        done_count = session.worklist.analyzed_count
        stage = "analyzed"
        if done_count == total_count and session.worklist.unsegmented_count:
            done_count -= session.worklist.unsegmented_count
            stage = "segmented"
        self.count_label.setText(
            f"{done_count:,} of {total_count:,} B-scans {stage}" if total_count else ""
        )
        self.progress_bar.setRange(0, total_count)
        self.progress_bar.setValue(done_count)
        self.cancel_button.setText("Cancel" if session.is_busy else "Resume")
        for widget in (self.progress_bar, self.cancel_button):
            widget.setVisible(session.is_busy or session.is_incomplete)
        self._refresh_device()
        title = format_model_title(session, session.bundle)
        if not session.segmentation_bundle.is_shipped:
            title += " + custom segmentation"
        self.model_button.setText(escape_mnemonics(f"Model: {title}"))
        if menu_bar := self.parentWidget():
            menu_bar.adjustSize()  # QMenuBar does not track the size of its corner widget
