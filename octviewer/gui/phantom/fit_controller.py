"""Fit to scan. Each iteration is shown, and the whole fit is one undo step."""

from collections.abc import Generator
from functools import partial

from PySide6.QtCore import QObject

from octviewer.gui.phantom.editor import PhantomEditor
from octviewer.gui.phantom.reference_scans import ReferenceBScan, ReferenceScans
from octviewer.gui.phantom.state import PhantomState
from octviewer.gui.phantom.task_bar import TaskBar
from octviewer.gui.widgets.buttons import create_button
from octviewer.phantom.fitting import FITTED_KEYS, MAX_FIT_STEPS, iterate_fit
from octviewer.phantom.image_statistics import compute_distances, compute_histogram, to_unit_range
from octviewer.phantom.parameters import PARAMETERS, Pathology, PhantomParameters
from octviewer.phantom.renderer import Renderer


class FitController(QObject):
    def __init__(self, editor: PhantomEditor, reference: ReferenceScans, task: TaskBar) -> None:
        super().__init__(task)
        self._editor = editor
        self._reference = reference
        self._initial_state = editor.state
        self._expected_state = editor.state
        self._gesture = object()
        self._report = ""
        tooltip = "Fit the pose, optics, noise and display parameters to the real B-scan"
        self.button = create_button("Fit to scan", self._start_fit, tooltip)
        self.task = task
        self.task.items_ready.connect(self._on_items_ready)
        self.task.succeeded.connect(self._on_fit_succeeded)
        self.task.aborted.connect(self._on_fit_aborted)
        reference.changed.connect(self._on_reference_changed)
        editor.changed.connect(self._on_state_changed)
        self._update_enabled()

    def _start_fit(self) -> None:
        if bscan := self._reference.current:
            self._initial_state = self._expected_state = self._editor.state
            self._gesture = object()
            self.task.start("Fitting", MAX_FIT_STEPS, partial(_run_fit, self._initial_state, bscan))
            self._update_enabled()

    def _on_items_ready(self, phantoms: list[PhantomParameters]) -> None:
        self._expected_state = self._initial_state.with_fit(phantoms[-1])
        self._editor.apply_state(self._expected_state, self._gesture)

    def _on_fit_succeeded(self, report: str) -> None:
        self._report = report
        self.task.show_message(report)
        self._update_enabled()

    def _on_fit_aborted(self) -> None:
        self._editor.rollback(self._gesture)
        self._update_enabled()

    def _on_state_changed(self) -> None:
        if self._editor.state == self._expected_state:
            return
        if self.task.is_running:
            self.task.cancel("cancelled because a parameter changed")
        elif self.task.message.text() == self._report:
            self.task.hide()  # the report no longer describes the image

    def _on_reference_changed(self) -> None:
        self.task.hide()
        self.task.cancel("cancelled because the real B-scan changed")
        self._update_enabled()

    def _update_enabled(self) -> None:
        self.button.setEnabled(self._reference.sample is not None and not self.task.is_running)


def _run_fit(state: PhantomState, bscan: ReferenceBScan) -> Generator[PhantomParameters, None, str]:
    """Yield the best phantom after each iteration, and return a report."""
    best = state.without_fit().phantom  # a previous fit must not bias this one
    for fit in iterate_fit(best, bscan.image, state.edits, bscan.metadata):
        best = fit.phantom
        yield best
    images = (to_unit_range(Renderer().render_image(phantom)) for phantom in (state.phantom, best))
    before, after = (
        compute_distances(bscan.summary.histogram, compute_histogram(image)).ks for image in images
    )
    report = [f"Fitted. Kolmogorov–Smirnov distance of the histograms: {before:.3f} → {after:.3f}."]
    if fixed_titles := [PARAMETERS[key].title for key in state.edits if key in FITTED_KEYS]:
        report.append(f"Fixed at your values: {', '.join(fixed_titles)}.")
    if best.pathology != Pathology.NORMAL:
        report.append("Lesion parameters are not fitted.")
    return " ".join(report)
