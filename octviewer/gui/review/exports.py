"""The File menu's exports: tables, images, reports and data sets, queued on one thread."""

import re
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs
from PySide6.QtCore import QObject, QStandardPaths, Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFileDialog, QMenu

from octviewer.classification.results import BScanResult, Status
from octviewer.core.errors import InputError
from octviewer.core.files import atomic_path
from octviewer.export.dataset import DatasetCounts, export_reviewed_dataset
from octviewer.export.masks import MaskFormat, export_edited_masks, export_masks
from octviewer.export.tables import write_results_csv
from octviewer.gui.review.workspace import ReviewWorkspace
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.dialogs import ask_save_path
from octviewer.gui.workers import QueuedTaskRunner
from octviewer.presentation.worklist import WorklistItem
from octviewer.segmentation.edits import apply_edits


class ExportController(QObject):
    saved = Signal(str)
    progress_changed = Signal(str)

    def __init__(self, workspace: ReviewWorkspace, menu: QMenu) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._session = workspace.session
        self._directory = QStandardPaths.writableLocation(
            QStandardPaths.StandardLocation.DocumentsLocation
        )
        self._runner = QueuedTaskRunner(self)
        self._runner.progress.connect(self._on_progress)
        self._runner.result_ready.connect(self._on_saved)
        self._runner.failed.connect(self._on_failed)
        add_action = partial(add_menu_action, menu)
        self._actions = [
            add_action("Report this &scan as PDF…", self._report_displayed_item, "Ctrl+P"),
            add_action("Report the &worklist as PDF…", self._report_worklist, "Ctrl+Shift+P"),
            add_action("Export this scan’s report as &DICOM…", self._export_dicom),
            add_action("Export the &table as CSV…", self._export_table, "Ctrl+E"),
            add_action("Export the &view as PNG…", self._export_view, "Ctrl+Shift+E"),
            add_action("Export reviewed scans for tr&aining…", self._export_dataset),
            add_action("Export this scan’s masks as PN&G…", partial(self._export_masks, "png")),
            add_action("Export this scan’s masks as &NIfTI…", partial(self._export_masks, "nifti")),
            add_action("Export &edited masks for training…", self._export_edited_masks),
        ]
        self._session.changed.connect(self._update_actions)
        self._update_actions()

    def _update_actions(self) -> None:
        for action in self._actions:
            action.setEnabled(len(self._session.worklist) > 0)

    def _export_table(self) -> None:
        """The rows as they are filtered and sorted."""
        if path := self._ask_path("results.csv", "CSV table (*.csv)"):
            worklist = self._session.worklist
            items = map(self._session.privacy_filter, self._workspace.worklist.model.items)
            results = [_flag_unsegmented(result) for item in items for result in item.results]
            message = f"Saved {len(results):,} of {worklist.bscan_count:,} B-scans to {path}"
            self._submit(partial(write_results_csv, path, results, worklist.labels.names), message)

    def _export_view(self) -> None:
        image = self._workspace.viewer.figure.grab().toImage()
        if path := self._ask_path("view.png", "PNG image (*.png)"):
            self._submit(partial(_write_png, path, image), f"Saved the view to {path}")

    def _report_displayed_item(self) -> None:
        [item] = _copy_analyzed_items(self._workspace.displayed_item)
        title = self._session.privacy_filter(item).format_full_title()
        stem = re.sub(r"[^\w,'-]+", " ", title.removesuffix(item.bscan_id.path.suffix)).strip()
        if path := self._ask_path(f"{stem[:60]}.pdf", "PDF (*.pdf)", f"Report on {title}"):
            self._submit_report([item], pdf_path=path)

    def _report_worklist(self) -> None:
        items = _copy_analyzed_items(*self._workspace.worklist.model.items)
        if path := self._ask_path("worklist.pdf", "PDF (*.pdf)"):
            self._submit_report(items, pdf_path=path)

    def _export_dicom(self) -> None:
        [item] = _copy_analyzed_items(self._workspace.displayed_item)
        if item.identity is None:
            raise InputError("this file cannot be read, so there is nothing to export")
        title = f"Export {self._session.privacy_filter(item).format_full_title()} as DICOM to"
        if directory := QFileDialog.getExistingDirectory(self._workspace, title, self._directory):
            self._submit_report([item], dicom_directory=Path(directory))

    def _submit_report(
        self,
        items: list[WorklistItem],
        *,
        pdf_path: Path | None = None,
        dicom_directory: Path | None = None,
    ) -> None:
        service = self._session.service
        privacy_filter = self._session.privacy_filter

        def report_progress(count: int) -> None:
            if self._runner.shutdown_event.is_set() and count < len(items):
                raise CancelledError
            self._runner.report_progress(f"Writing the report: {count:,} of {len(items):,}")

        def write() -> None:
            from octviewer.export.reports import write_reports  # reportlab is slow to import

            assert service is not None
            with suppress(CancelledError):
                write_reports(
                    items,
                    service,
                    privacy_filter,
                    pdf_path=pdf_path,
                    dicom_directory=dicom_directory,
                    on_progress=report_progress,
                )

        kind = "de-identified report" if self._session.is_deidentified else "report"
        self.progress_changed.emit("Writing the report…")
        self._submit(write, f"Saved the {kind} to {pdf_path or dicom_directory}")

    def _export_dataset(self) -> None:
        items = self._session.worklist.items
        volume_ids = [item.bscan_id for item in items if item.review]
        if not volume_ids:
            raise InputError("no open scan has a current review: agree or correct some first")
        if directory := self._ask_path("reviewed", "A new directory (*)"):
            controller = self._session.annotation_controller
            index = controller.index

            def write() -> str:
                counts = export_reviewed_dataset(volume_ids, index, controller.store, directory)
                return _format_dataset_message(counts, "scans", directory)

            self._runner.submit(write)

    def _export_masks(self, mask_format: MaskFormat) -> None:
        """With the edits. The B-scans are those that were segmented, through the privacy filter."""
        controller = self._workspace.controller
        state = controller.state
        if not (state and state.segmentations and controller.volume):
            raise InputError("this scan has no segmentation yet")
        volume = replace(controller.volume, read_bscan=state.analysis.volume.read_bscan)
        unedited = state.analysis.segmentations
        edits = controller.annotations.get_edits()
        if directory := self._ask_path("masks", "A new directory (*)"):
            self._submit(
                lambda: export_masks(volume, apply_edits(unedited, edits), directory, mask_format),
                f"Saved the masks to {directory}",
            )

    def _export_edited_masks(self) -> None:
        items = [
            replace(item) for item in self._session.worklist.items if item.annotations.get_edits()
        ]
        service = self._session.service
        store = self._session.annotation_controller.store
        if not (items and service):
            raise InputError("no open scan has an edited segmentation")
        if directory := self._ask_path("edited_masks", "A new directory (*)"):

            def write() -> str:
                counts = export_edited_masks(items, service, store, directory)
                return _format_dataset_message(counts, "edited B-scans", directory)

            self.progress_changed.emit("Writing the edited masks…")
            self._runner.submit(write)

    def _ask_path(self, name: str, file_filter: str, title: str = "Export") -> Path | None:
        path = ask_save_path(self._workspace, title, str(Path(self._directory, name)), file_filter)
        if path is None:
            return None
        if path.exists() and any(
            path.samefile(item.bscan_id.path)
            for item in self._session.worklist.items
            if item.file_name == path.name
        ):
            raise InputError(f"{path} is an open scan and would be overwritten")
        self._directory = str(path.parent)
        return path

    def _submit(self, write: Callable[[], None], message: str) -> None:
        def run() -> str:
            write()
            return message

        self._runner.submit(run)

    def _on_progress(self, messages: list[str]) -> None:
        self.progress_changed.emit(messages[-1])

    def _on_saved(self, message: str) -> None:
        self.progress_changed.emit("")
        self.saved.emit(message)

    def _on_failed(self, error: Exception) -> None:
        self.progress_changed.emit("")
        raise error


def _flag_unsegmented(result: BScanResult) -> BScanResult:
    if not result.is_segmentation_pending:
        return result
    message = "; ".join(filter(None, (result.message, "not yet checked for fluid")))
    return structs.replace(result, message=message)


def _copy_analyzed_items(*items: WorklistItem | None) -> list[WorklistItem]:
    """Copies, since the worklist updates its items while the export thread reads them."""
    copies = [replace(item, results=list(item.results)) for item in items if item]
    if not copies:
        raise InputError("there is no scan to report")
    if any(
        item.prediction.status == Status.PENDING or item.is_segmentation_pending for item in copies
    ):
        raise InputError("a report needs every result: wait for the analysis to finish")
    return copies


def _format_dataset_message(counts: DatasetCounts, noun: str, directory: Path) -> str:
    message = f"Saved {counts.written:,} {noun} to {directory}"
    if counts.skipped:
        message += f"; skipped {counts.skipped:,}: changed, unreadable or no retina"
    return message


def _write_png(path: Path, image: QImage) -> None:
    with atomic_path(path) as temporary:
        if not image.save(str(temporary), "PNG"):  # type: ignore[call-overload]
            raise InputError(f"{path} cannot be written")
