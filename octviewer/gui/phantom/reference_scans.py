"""The real B-scans that the phantom is compared with and fitted to."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QMenu, QPushButton

from octviewer.analysis.sampling import sample_bscans
from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.gui.phantom.image_view import ImageView
from octviewer.gui.phantom.task_bar import TaskBar
from octviewer.gui.widgets.buttons import create_button
from octviewer.gui.widgets.controls import add_menu_action
from octviewer.gui.widgets.text import TextFilter
from octviewer.phantom.fitting import AcquisitionMetadata
from octviewer.phantom.image_statistics import StatisticsSummary, pool_summaries, summarize_image
from octviewer.presentation.deidentification import deidentify

_MAX_BSCAN_COUNT = 25


@dataclass(frozen=True, eq=False, kw_only=True)
class ReferenceBScan:
    image: Float32Array
    """From 0 to 1, and NaN in the margins."""
    display_image: UInt8Array
    deidentified_image: UInt8Array
    metadata: AcquisitionMetadata
    summary: StatisticsSummary


@dataclass(frozen=True, eq=False)
class ReferenceSample:
    name: str
    bscans: list[ReferenceBScan]
    pooled_summary: StatisticsSummary


def load_reference_sample(paths: list[Path]) -> Generator[None, None, ReferenceSample]:
    bscans = []
    for image, volume, bscan in sample_bscans(paths, _MAX_BSCAN_COUNT):
        display_image = np.asarray(cv2.convertScaleAbs(np.nan_to_num(image), alpha=255), np.uint8)
        reference = ReferenceBScan(
            image=image,
            display_image=display_image,
            deidentified_image=deidentify(display_image),
            metadata=AcquisitionMetadata.from_bscan(volume, bscan),
            summary=summarize_image(image),
        )
        bscans.append(reference)
        yield
    suffix = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    pooled_summary = pool_summaries(bscan.summary for bscan in bscans)
    return ReferenceSample(paths[0].name + suffix, bscans, pooled_summary)


class ReferenceScans(QObject):
    changed = Signal()
    opened = Signal()

    def __init__(self, text_filter: TextFilter, parent: QObject) -> None:
        super().__init__(parent)
        self.sample: ReferenceSample | None = None
        self._index = 0
        self._last_directory = ""
        self._text_filter = text_filter
        self.view = ImageView("Real B-scan", zoomable=True)
        self.task = TaskBar(text_filter)
        self.task.succeeded.connect(self._on_sample_loaded)
        text_filter.toggled.connect(self._update_view)
        self.previous_button = create_button("‹", partial(self._step_index, -1), "Previous B-scan")
        self.next_button = create_button("›", partial(self._step_index, 1), "Next B-scan")
        self.menu_button = QPushButton("Real scan")
        self.menu_button.setProperty("role", "menu")
        self.menu_button.setToolTip(
            "Compare the phantom with real scans. You can also drop them here"
        )
        menu = QMenu(self.menu_button)
        add_menu_action(menu, "Open &files…", self.browse_files)
        add_menu_action(menu, "Open &directory…", self._browse_directory)
        self._close_action = add_menu_action(menu, "&Close", partial(self._show_sample, None))
        self.menu_button.setMenu(menu)
        self._show_sample(None)

    @property
    def current(self) -> ReferenceBScan | None:
        return self.sample.bscans[self._index] if self.sample else None

    @property
    def bscan_count(self) -> int:
        return len(self.sample.bscans) if self.sample else 0

    def open_paths(self, paths: list[Path]) -> None:
        self._last_directory = str(paths[0].parent)
        self.task.start(
            "Reading real scans", _MAX_BSCAN_COUNT, partial(load_reference_sample, paths)
        )

    def browse_files(self) -> None:
        title = "Compare with real scans"
        if names := QFileDialog.getOpenFileNames(self.menu_button, title, self._last_directory)[0]:
            self.open_paths([Path(name) for name in names])

    def _browse_directory(self) -> None:
        title = "Compare with a directory"
        if name := QFileDialog.getExistingDirectory(self.menu_button, title, self._last_directory):
            self.open_paths([Path(name)])

    def _on_sample_loaded(self, sample: ReferenceSample) -> None:
        self._show_sample(sample)
        self.opened.emit()

    def _step_index(self, offset: int) -> None:
        self._show_sample(self.sample, (self._index + offset) % self.bscan_count)

    def _update_view(self) -> None:
        if not self.sample:
            return
        bscan = self.sample.bscans[self._index]
        is_deidentified = self._text_filter.is_enabled
        self.view.image = bscan.deidentified_image if is_deidentified else bscan.display_image
        details = [] if is_deidentified else [self.sample.name]
        if self.bscan_count > 1:
            details.append(f"{self._index + 1} of {self.bscan_count} sampled")
        self.view.caption = f"REAL  {' · '.join(details)}"
        self.view.update()

    def _show_sample(self, sample: ReferenceSample | None, index: int = 0) -> None:
        self.sample = sample
        self._index = index
        self._update_view()
        self.view.setHidden(sample is None)
        self.previous_button.setHidden(self.bscan_count < 2)
        self.next_button.setHidden(self.bscan_count < 2)
        self._close_action.setEnabled(sample is not None)
        self.changed.emit()
