"""The Train workspace: the forms for a new job, the job list and the selected job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QHideEvent, QShowEvent
from PySide6.QtWidgets import QSplitter, QTableWidget, QTabWidget, QVBoxLayout, QWidget

from octviewer.classification.bundle import ClassifierBundle
from octviewer.gui.train.evaluation_form import EvaluationForm
from octviewer.gui.train.job_formatting import JOB_COLUMNS, format_job_name, format_job_row
from octviewer.gui.train.job_view import JobView
from octviewer.gui.train.training_form import TrainingForm
from octviewer.gui.widgets.dialogs import ask_confirmation
from octviewer.gui.widgets.tables import TextTable
from octviewer.gui.widgets.text import TextFilter, create_label
from octviewer.gui.workers import LatestTaskRunner, QueuedTaskRunner
from octviewer.inference.bundle import CARD_FILE
from octviewer.segmentation.bundle import SegmentationBundle
from trainer import jobs
from trainer.evaluation.outputs import REPORT_FILENAME
from trainer.jobs import Job

_POLL_INTERVAL_MS = 700
_NO_JOBS_TEXT = """No jobs yet. Select a labeled data set, then train or evaluate a model.
Jobs run one at a time at low priority, and continue after this window is closed."""


class TrainWorkspace(QSplitter):
    model_selected = Signal(str)
    scans_selected = Signal(list)

    def __init__(self, runs_directory: Path) -> None:
        super().__init__(childrenCollapsible=False, handleWidth=1)
        self.jobs: list[Job] = []
        self._runs_directory = runs_directory
        self._selected_directory: Path | None = None
        self._text_filter = TextFilter(self)
        self._poll_runner = LatestTaskRunner(self)
        self._action_runner = QueuedTaskRunner(self)
        self._poll_timer = QTimer(self, interval=_POLL_INTERVAL_MS, singleShot=True)
        self.training_form = TrainingForm(self._text_filter)
        self.evaluation_form = EvaluationForm(self._text_filter)
        self.form_tabs = QTabWidget()
        self.job_view = JobView(self._text_filter)
        self.job_table = TextTable("Jobs", JOB_COLUMNS)
        self.job_table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self._empty_label = create_label(_NO_JOBS_TEXT, "muted", wrap=True)
        self._empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._create_layout()

        self._poll_runner.result_ready.connect(self._on_jobs_read)
        self._poll_timer.timeout.connect(self._poll_jobs)
        self.job_table.itemSelectionChanged.connect(self._on_selection_changed)
        self.training_form.submitted.connect(partial(self._submit_job, jobs.submit_training))
        self.evaluation_form.submitted.connect(partial(self._submit_job, jobs.submit_evaluation))
        view = self.job_view
        view.evaluation_view.scans_selected.connect(self.scans_selected)
        view.use_button.clicked.connect(self._on_use_clicked)
        view.evaluate_button.clicked.connect(self._on_evaluate_clicked)
        view.stop_button.clicked.connect(lambda: self._run_action(jobs.stop_job, view.job))
        view.resume_button.clicked.connect(lambda: self._run_action(jobs.resume_job, view.job))
        view.report_button.clicked.connect(lambda: self._open_externally(REPORT_FILENAME))
        view.directory_button.clicked.connect(lambda: self._open_externally(""))
        view.delete_button.clicked.connect(self._on_delete_clicked)

    def open_paths(self, paths: list[Path]) -> None:
        """Open dropped recipes and bundles. Any other path is the current form's data set."""
        for path in paths:
            if path.suffix in (".toml", ".json"):
                self.training_form.recipe_form.open_file(path)
                self.form_tabs.setCurrentWidget(self.training_form)
            elif (path / CARD_FILE).is_file():
                self.evaluation_form.model_list.add_bundle(path.absolute())
                self.form_tabs.setCurrentWidget(self.evaluation_form)
            elif self.form_tabs.currentWidget() is self.evaluation_form:
                self.evaluation_form.set_dataset(path)
            else:
                self.training_form.dataset_panel.set_path(path)

    def set_deidentified(self, enabled: bool) -> None:
        self._text_filter.set_enabled(enabled=enabled)
        self._show_job_rows()

    def showEvent(self, event: QShowEvent) -> None:
        self._poll_jobs()

    def hideEvent(self, event: QHideEvent) -> None:
        self._poll_timer.stop()
        self._poll_runner.cancel()

    def _create_layout(self) -> None:
        self.form_tabs.addTab(self.training_form, "Training")
        self.form_tabs.addTab(self.evaluation_form, "Evaluation")
        jobs_panel = QWidget()
        layout = QVBoxLayout(jobs_panel)
        layout.setContentsMargins(14, 10, 14, 10)
        layout.addWidget(create_label("JOBS", "section"), alignment=Qt.AlignmentFlag.AlignTop)
        for widget, stretch in ((self.job_table, 0), (self.job_view, 1), (self._empty_label, 1)):
            layout.addWidget(widget, stretch)
            widget.hide()
        self.addWidget(self.form_tabs)
        self.addWidget(jobs_panel)
        self.setStretchFactor(1, 1)
        self.setSizes([400, 960])

    def _submit_job(self, submit: Callable[..., Path], *arguments: object) -> None:
        task = partial(submit, self._runs_directory, *arguments)
        self._action_runner.submit(task, on_result=self._select_job)

    def _run_action(self, action: Callable[[Path], None], job: Job | None) -> None:
        if job:
            task = partial(action, job.directory)
            self._action_runner.submit(task, on_result=lambda _: self._poll_jobs())

    def _open_externally(self, relative_path: str) -> None:
        if job := self.job_view.job:
            QDesktopServices.openUrl(QUrl.fromLocalFile(job.directory / relative_path))

    def _on_use_clicked(self) -> None:
        if model := self.job_view.selected_model:
            self.model_selected.emit(model)

    def _on_evaluate_clicked(self) -> None:
        if job := self.job_view.job:
            self.evaluation_form.model_list.select_models([str(job.bundle_directory)])
            if job.is_segmentation:
                self.evaluation_form.split_box.set_value("validation")
            self.evaluation_form.set_dataset(Path(job.spec.dataset), requires_test_split=True)
            self.form_tabs.setCurrentWidget(self.evaluation_form)

    def _on_delete_clicked(self) -> None:
        if job := self.job_view.job:
            name = format_job_name(job, self._text_filter)
            content = "model" if job.is_training else "results"
            question = f"Delete the job “{name}” and its {content}? This cannot be undone."
            delete = partial(self._run_action, jobs.delete_job, job)
            ask_confirmation(self, question, "Delete", delete)

    def _on_selection_changed(self) -> None:
        if rows := self.job_table.selectionModel().selectedRows():
            self._select_job(self.jobs[rows[0].row()].directory)

    def _select_job(self, directory: Path) -> None:
        self._selected_directory = directory
        self._poll_jobs()

    def _poll_jobs(self) -> None:
        if self.isVisible():
            task = partial(_read_jobs, self._runs_directory, self._selected_directory)
            self._poll_runner.submit(task)

    def _on_jobs_read(self, result: tuple[list[Job], int, str]) -> None:
        self.jobs, row, log = result
        self._poll_timer.start()
        self.job_table.setVisible(bool(self.jobs))
        self.job_view.setVisible(bool(self.jobs))
        self._empty_label.setVisible(not self.jobs)
        self._show_job_rows()
        if self.jobs:
            if self.job_table.currentRow() != row:
                with QSignalBlocker(self.job_table):
                    self.job_table.selectRow(row)
            self._selected_directory = self.jobs[row].directory
            self.job_view.show_job(self.jobs[row], log)
        bundles = {
            bundle.task: [*bundle.list_shipped(), *jobs.list_trained_models(self.jobs, bundle.task)]
            for bundle in (ClassifierBundle, SegmentationBundle)
        }
        self.training_form.recipe_form.set_bundles(bundles)
        self.evaluation_form.model_list.set_trained_models(jobs.list_trained_models(self.jobs))
        for form in (self.training_form, self.evaluation_form):
            form.show_queue_state(is_busy=any(job.is_active for job in self.jobs))

    def _show_job_rows(self) -> None:
        rows = [format_job_row(job, self._text_filter) for job in self.jobs]
        with QSignalBlocker(self.job_table):
            self.job_table.set_rows(rows, max_visible_rows=5)


def _read_jobs(runs_directory: Path, selected: Path | None) -> tuple[list[Job], int, str]:
    """All jobs, the row of the selected one, and its log."""
    all_jobs = jobs.list_jobs(runs_directory)
    row = next((row for row, job in enumerate(all_jobs) if job.directory == selected), 0)
    return all_jobs, row, jobs.read_log(all_jobs[row].directory) if all_jobs else ""
