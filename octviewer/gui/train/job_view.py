"""One job: its status, its learning curves or evaluation, its log and its actions."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import (
    QHBoxLayout,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from octviewer.gui import theme
from octviewer.gui.train import job_formatting
from octviewer.gui.train.curves import CLASSIFICATION_PLOTS, SEGMENTATION_PLOTS, LearningCurves
from octviewer.gui.train.evaluation_view import EvaluationView
from octviewer.gui.train.form_widgets import FilteredLabel
from octviewer.gui.train.segmentation_view import SegmentationEvaluationView
from octviewer.gui.widgets.buttons import create_column_layout, create_row_layout
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import TextFilter, create_label, format_short_path, set_text_color
from trainer.jobs import Job, JobState

_PROGRESS_STEPS = 1000


class JobView(QWidget):
    def __init__(self, text_filter: TextFilter) -> None:
        super().__init__()
        self.job: Job | None = None
        self._log = ""
        self._text_filter = text_filter
        self._title_label = create_label(role="title", wrap=True)
        self._dataset_label = FilteredLabel(text_filter, "muted")
        self.status_label = create_label(wrap=True)
        self.status_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._progress_bar = QProgressBar(textVisible=False, maximum=_PROGRESS_STEPS)
        self.curves = LearningCurves(CLASSIFICATION_PLOTS)
        self.segmentation_curves = LearningCurves(SEGMENTATION_PLOTS)
        self.segmentation_view = SegmentationEvaluationView(text_filter)
        self.evaluation_view = EvaluationView(text_filter)
        self.comparison_table = TextTable("Validation metrics", job_formatting.COMPARISON_COLUMNS)
        self.comparison_table.setFixedWidth(400)
        for column in (1, 2):
            header = self.comparison_table.horizontalHeader()
            header.setSectionResizeMode(column, header.ResizeMode.ResizeToContents)
        self.log_view = QPlainTextEdit(readOnly=True)
        self.log_view.setAccessibleName("Log")
        self.log_view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._log_panel = QWidget()
        self.report_button = QPushButton("Open report")
        self.evaluate_button = QPushButton("Evaluate…")
        self.use_button = QPushButton("Use in Review")
        self.stop_button = QPushButton("Stop")
        self.resume_button = QPushButton("Resume")
        self.directory_button = QPushButton("Open directory")
        self.delete_button = QPushButton("Delete…")
        self.report_button.setProperty("role", "accent")
        self.evaluate_button.setProperty("role", "accent")
        self._create_layout()
        text_filter.toggled.connect(self._update_text)
        text_filter.toggled.connect(self._update_comparison)

    @property
    def selected_model(self) -> str | None:
        """The bundle that the job trained, or the displayed model of an evaluation."""
        if self.job and self.job.is_training:
            return str(self.job.bundle_directory)
        if self.job and self.job.is_segmentation:
            return self.segmentation_view.selected_model
        return self.evaluation_view.selected_model

    def show_job(self, job: Job, log: str) -> None:
        has_changed = job != self.job
        self.job = job
        self._log = log
        self._update_text()
        if not has_changed:
            return
        progress = job.progress
        is_finished = job.state == JobState.FINISHED
        has_evaluation = is_finished and not job.is_training
        fraction = (
            progress.epochs_done / progress.epochs if progress.epochs else progress.stage_done
        )
        self._progress_bar.setValue(int(_PROGRESS_STEPS * fraction))
        self._progress_bar.setVisible(not is_finished)
        dataset_text = f"Data set: {format_short_path(job.spec.dataset)}"
        self._dataset_label.set_content(dataset_text, "Data set: path hidden")
        active_curves = self.segmentation_curves if job.is_segmentation else self.curves
        active_curves.show_progress(progress)
        for curves in (self.curves, self.segmentation_curves):
            curves.setVisible(job.is_training and curves is active_curves)
        result = progress.final_result
        self._update_comparison()
        color = theme.WARNING if result and result.is_worse else theme.TEXT
        set_text_color(self.status_label, theme.URGENT if job.state == JobState.FAILED else color)
        active_view = self.segmentation_view if job.is_segmentation else self.evaluation_view
        if has_evaluation:
            active_view.load_directory(job.directory)
        for view in (self.evaluation_view, self.segmentation_view):
            view.setVisible(has_evaluation and view is active_view)
        self.status_label.setHidden(has_evaluation)
        self._log_panel.setHidden(has_evaluation)
        self.report_button.setVisible(has_evaluation)
        self.evaluate_button.setVisible(is_finished and job.is_training)
        self.use_button.setVisible(is_finished)
        self.stop_button.setVisible(job.is_active)
        self.resume_button.setVisible(not job.is_active and not is_finished)
        self.delete_button.setEnabled(not job.is_active)

    def _create_layout(self) -> None:
        heading = create_row_layout(
            self._title_label,
            self.report_button,
            self.evaluate_button,
            self.use_button,
            self.stop_button,
            self.resume_button,
            self.directory_button,
            self.delete_button,
            stretch=self._title_label,
        )
        log_column = QVBoxLayout()
        log_column.addWidget(create_label("LOG", "section"))
        log_column.addWidget(self.log_view)
        log_row = QHBoxLayout(self._log_panel)
        log_row.setContentsMargins(0, 0, 0, 0)
        log_row.setSpacing(18)
        log_row.addWidget(self.comparison_table, alignment=Qt.AlignmentFlag.AlignTop)
        log_row.addLayout(log_column, 1)
        status = self._dataset_label, self.status_label, self._progress_bar
        layout = create_column_layout(heading, *status, margins=(0, 8, 0, 0))
        self.setLayout(layout)
        layout.addSpacing(6)
        for widget in (
            self.curves,
            self.segmentation_curves,
            self.evaluation_view,
            self.segmentation_view,
        ):
            layout.addWidget(widget, 3)
        layout.addWidget(self._log_panel, 2)

    def _update_comparison(self) -> None:
        result = self.job.progress.final_result if self.job else None
        rows = job_formatting.format_comparison_rows(result, self._text_filter) if result else []
        self.comparison_table.set_rows(rows, max_visible_rows=7)
        self.comparison_table.setColumnHidden(1, not (result and result.initial))
        self.comparison_table.setVisible(bool(rows))

    def _update_text(self) -> None:
        if self.job is None:
            return
        self._title_label.setText(job_formatting.format_job_name(self.job, self._text_filter))
        self.status_label.setText(job_formatting.format_job_status(self.job, self._text_filter))
        log = job_formatting.format_log(self._log, self._text_filter)
        if log != self.log_view.toPlainText():
            # Scroll to the new lines, unless the user has scrolled up.
            scroll_bar = self.log_view.verticalScrollBar()
            position = scroll_bar.value()
            is_at_end = position >= scroll_bar.maximum() - 1
            self.log_view.setPlainText(log)
            scroll_bar.setValue(scroll_bar.maximum() if is_at_end else position)
