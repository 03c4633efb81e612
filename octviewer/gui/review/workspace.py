"""The Review workspace, which connects the worklist, the viewer and the findings panel."""

from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QSplitter

from octviewer.gui.review.edit_bar import TOOL_HINTS
from octviewer.gui.review.findings import FindingsPanel
from octviewer.gui.review.follow_up import FollowUpDialog
from octviewer.gui.review.note_guard import NoteGuard
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.review.viewer import Viewer
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.review.worklist_panel import WorklistPanel
from octviewer.gui.widgets.text import capitalize_message
from octviewer.presentation.formatting import format_review
from octviewer.presentation.overlays import OverlayKind
from octviewer.presentation.scene import Scene, SceneRequest
from octviewer.presentation.worklist import WorklistItem
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Review


class ReviewWorkspace(QSplitter):
    message_posted = Signal(str)
    """With text for the status bar."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__(childrenCollapsible=False, handleWidth=1)
        self.session = session
        self.controller = VolumeController(session, self)
        self.scene: Scene | None = None
        self._request: SceneRequest | None = None
        self._history = session.annotation_controller.history
        self._baseline_item: WorklistItem | None = None
        self._advanced_from: WorklistItem | None = None
        """The item that the selection last left without a navigation command."""
        self._next_after_correction: WorklistItem | None = None
        """Recorded before the correction, which may move the current item's row."""
        self.worklist = WorklistPanel(session)
        self.viewer = Viewer(session.bundle.card, self.controller)
        self.findings = FindingsPanel(self.controller)
        self.note_guard = NoteGuard(
            self.findings.review_bar.note_edit,
            self.worklist.table,
            self._select_input_target,
            self._get_editable_item,
        )
        for widget in (self.worklist, self.viewer, self.findings):
            self.addWidget(widget)
        self.setStretchFactor(1, 1)
        self.setSizes([290, 760, 316])
        self._connect_signals()

    @property
    def displayed_item(self) -> WorklistItem | None:
        """Differs from `worklist.current_item` while that item's scene is loading."""
        return self.session.worklist.find_item(self.scene.result.bscan_id) if self.scene else None

    def open_paths(self, paths: list[Path], *, stacks: bool = False) -> None:
        self.note_guard.end_note()
        self.worklist.reset()
        self._on_selection_changed()
        self._baseline_item = None
        self._history.clear()
        self.viewer.overlays.reset_intensity_model()
        self.session.open_paths(paths, stacks=stacks)

    def scrub(self, step_count: int) -> None:
        """Step through a volume's B-scans, or through the worklist from a single B-scan."""
        item = self.worklist.current_item
        if item and len(item.results) > 1:
            self.select_bscan(item.displayed_bscan_id.frame - item.bscan_id.frame + step_count)
        else:
            self.worklist.move_selection(step_count)

    def select_bscan(self, bscan_index: int) -> None:
        if item := self.worklist.current_item:
            item.viewed_index = min(max(bscan_index, 0), len(item.results) - 1)
            self.worklist.user_interacted = True
            self._request_scene()

    def compare_visits(self) -> None:
        """The first call records the current item, and the second compares it with another."""
        baseline_item = self._baseline_item
        item = self.worklist.current_item
        self._baseline_item = None if baseline_item else item
        if baseline_item and item and baseline_item is not item:
            FollowUpDialog((baseline_item, item), self.session, self).show()
        prompt = "Select the other visit and press V again." if self._baseline_item else ""
        self.message_posted.emit(prompt)

    def undo(self) -> None:
        """Undo the latest review, or a more recent change to the displayed volume's marks."""
        if item := self._history.undo_review(self.controller.identity):
            self.worklist.select_item(item)
            self._post_review_message(item, "The latest review was undone.")
        else:
            self.controller.undo_marks(self.viewer.tools.bscan.index)

    def _connect_signals(self) -> None:
        viewer = self.viewer
        findings = self.findings
        review_bar = findings.review_bar
        session = self.session
        self.worklist.selection_changed.connect(self._on_selection_changed)
        viewer.overlays.changed.connect(self._pin_displayed_bscan)
        viewer.overlays.changed.connect(self._request_scene)
        # A focus proxy on the canvas would cut the tab order short there.
        viewer.canvas.pressed.connect(self.worklist.table.setFocus)
        viewer.canvas.hovered.connect(self._on_hovered)
        viewer.canvas.scrubbed.connect(self.scrub)
        viewer.canvas.main_pane.tool_used.connect(self._pin_displayed_bscan)
        viewer.strip.bscan_selected.connect(self.select_bscan)
        viewer.tools.message_posted.connect(self.message_posted)
        self.controller.marks_saved.connect(self._on_marks_saved)
        self.controller.marks_restored.connect(self._on_marks_restored)
        self.controller.changed.connect(self._follow_edit)
        findings.en_face.map.bscan_selected.connect(self.select_bscan)
        findings.details.probabilities.clicked.connect(self._show_heatmap)
        findings.second_opinion_box.toggled.connect(self.worklist.update_status_choices)
        findings.second_opinion_box.toggled.connect(session.set_second_opinion_enabled)
        review_bar.review_submitted.connect(self._on_label_submitted)
        review_bar.review_withdrawn.connect(lambda: self._save_review(None))
        review_bar.correct_button.menu().aboutToShow.connect(self._select_input_target)
        review_bar.note_submitted.connect(self._select_next_unreviewed)
        self.controller.changed.connect(self.note_guard.flush_buffer)
        session.scene_ready.connect(self._on_scene_ready)
        session.changed.connect(self._on_session_changed)
        session.annotation_controller.changed.connect(self._request_scene)
        session.model_changed.connect(self._on_model_changed)
        session.deidentification_changed.connect(self._on_deidentification_changed)

    def _request_scene(self) -> None:
        """Request the current item's scene, unless the same request is already in effect."""
        if (item := self.worklist.current_item) is None:
            self._request = None
            self.session.cancel_scene()
            self._show_scene(None)
            return
        settings = self.viewer.overlays.settings
        request = SceneRequest(
            item.displayed_bscan_id,
            settings,
            item.annotations.geometry,
            self._get_edited_segmentation(item),
        )
        if request != self._request:
            self._request = request
            self.session.request_scene(*request)

    def _get_edited_segmentation(self, item: WorklistItem) -> BScanSegmentation | None:
        """Return that of the requested B-scan, so that the physics maps follow its edits."""
        state = self.controller.state
        index = item.displayed_bscan_id.frame - item.bscan_id.frame
        if item is self.displayed_item and state and index < len(state.segmentations):
            return (
                state.segmentations[index] if self.controller.annotations.get_edits(index) else None
            )
        return None

    def _follow_edit(self) -> None:
        if self._request and self.controller.state:
            self._request_scene()

    def _prefetch_adjacent_scenes(self, item: WorklistItem, bscan_index: int) -> None:
        indices = (bscan_index + offset for offset in (1, -1, 2, -2))
        bscan_ids = [item.results[i].bscan_id for i in indices if 0 <= i < len(item.results)]
        row_offsets = (1, -1) if bscan_ids else (1, -1, 2, 3)
        adjacent_items = filter(None, map(self.worklist.get_adjacent_item, row_offsets))
        bscan_ids += [adjacent.displayed_bscan_id for adjacent in adjacent_items]
        self.session.prefetch_scenes(bscan_ids, self.viewer.overlays.settings)

    def _show_scene(self, scene: Scene | None) -> None:
        self.scene = scene
        self._show_item()
        self.viewer.show_scene(scene)
        self.findings.show_scene(scene)

    def _show_item(self) -> None:
        """Update the widgets that describe the whole displayed volume."""
        scene = self.scene
        item = self.displayed_item
        labels = self.session.worklist.labels
        self.controller.set_volume(scene.result if scene else None, item)
        self.note_guard.flush_buffer()
        filtered_item = self.session.privacy_filter(item)
        self.viewer.show_item(filtered_item)
        if scene and item:
            second_opinion = scene.second_opinion or item.second_opinion
            self.findings.show_prediction(filtered_item, second_opinion, labels)
            self.viewer.strip.set_results(item.results, scene.result.bscan_index, labels)
        else:
            self.findings.show_prediction(None, None, labels)
            self.viewer.strip.set_results([], 0, labels)
        self.viewer.notice.setText(self._get_notice())

    def _get_notice(self) -> str:
        """Return why the canvas shows no image."""
        session = self.session
        if self.scene is None:
            if self.worklist.current_item:
                return ""
            if len(session.worklist):
                return "No scan matches the filters."
            return "Searching for scans…" if session.is_busy else "No scans were found."
        if self.scene.image is None:
            return capitalize_message(self.scene.result.message or "The file is unreadable.")
        if session.is_deidentified and not self.scene.image.any():
            return "Hidden: this image may contain patient details."
        return ""

    def _get_editable_item(self) -> WorklistItem | None:
        """Return the current item if it is displayed and can be annotated."""
        item = self.displayed_item
        return item if item is self.worklist.current_item and self.controller.identity else None

    def _select_input_target(self) -> WorklistItem | None:
        """Return the item that a note or correction starting now refers to, and keep it selected.

        After an automatic advance, that is the previous item for as long as it is displayed.
        """
        if self._advanced_from and self._advanced_from is self.displayed_item:
            self.worklist.select_item(self._advanced_from)
        self.worklist.user_interacted = True
        self._pin_displayed_bscan()
        return self.worklist.current_item

    def _pin_displayed_bscan(self) -> None:
        """Stop incoming predictions from changing the displayed B-scan."""
        if self.scene and (item := self.displayed_item) and item is self.worklist.current_item:
            if item.viewed_index is None:
                item.viewed_index = self.scene.result.bscan_index
            self.worklist.user_interacted = True

    def _on_label_submitted(self, label: str | None) -> None:
        """`label` is None to agree, which advances. A correction does not, so a note can follow."""
        item = self._get_editable_item()
        if self.scene is None or item is None:
            return
        predicted_label = item.prediction.label
        if label is None and item.correction:  # the displayed label is the correction
            self._select_next_unreviewed()
        elif reviewed_label := label or predicted_label:
            result = self.scene.result
            if label is None and not (
                result.prediction and result.prediction.label == reviewed_label
            ):
                result = (
                    item.prediction.key_result
                )  # a normal B-scan must not get the volume's label
            model_name = self.session.bundle.card.name
            review = Review(reviewed_label, predicted_label, model_name, result.bscan_index)
            next_item = self._get_next_unreviewed()
            if label is None:
                with self.worklist.suspend_scroll_anchor():
                    self._save_review(review)
                self._advance_to(next_item)
            else:
                self._save_review(review)
                self._next_after_correction = next_item

    def _save_review(self, review: Review | None) -> None:
        if (item := self._get_editable_item()) and self.controller.identity:
            self.worklist.user_interacted = True
            self._history.save_review(item, self.controller.identity, review)
            self._post_review_message(item, "Press Ctrl+Z to undo.")

    def _get_next_unreviewed(self) -> WorklistItem | None:
        return self._next_after_correction or self.worklist.get_next_unreviewed()

    def _select_next_unreviewed(self) -> None:
        self.worklist.table.setFocus()
        self._advance_to(self._get_next_unreviewed())

    def _advance_to(self, item: WorklistItem | None) -> None:
        previous_item = self.worklist.current_item
        self.worklist.select_item(item)
        self._advanced_from = previous_item

    def _post_review_message(self, item: WorklistItem, suffix: str) -> None:
        title = self.session.privacy_filter(item).format_full_title()
        # `item.annotations` is empty until the item's analysis has completed.
        annotations = (
            self.controller.annotations if item is self.displayed_item else item.annotations
        )
        self.message_posted.emit(f"Saved for {title} – {format_review(annotations)}. {suffix}")

    def _show_heatmap(self, label: str) -> None:
        self.viewer.overlays.kind.set_value(OverlayKind.HEATMAP)
        self.viewer.overlays.label.set_value(label)

    def _on_selection_changed(self) -> None:
        self._advanced_from = self._next_after_correction = self._request = None
        self.findings.review_bar.correct_button.menu().close()  # opened for the previous item
        with QSignalBlocker(self.viewer.overlays):
            self.viewer.overlays.label.set_value(None)
        self._request_scene()

    def _on_scene_ready(self, scene: Scene) -> None:
        self._show_scene(scene)
        if item := self.displayed_item:
            self._prefetch_adjacent_scenes(item, scene.result.bscan_index)

    def _on_session_changed(self) -> None:
        self._request_scene()
        self._show_item()

    def _on_model_changed(self) -> None:
        card = self.session.bundle.card
        self.viewer.overlays.set_model_card(card)
        self.findings.review_bar.set_labels(card.labels)
        self._request = None
        self._request_scene()

    def _on_deidentification_changed(self) -> None:
        self.findings.review_bar.set_note_hidden(self.session.is_deidentified)
        self._show_scene(None)  # until the session emits the scene through the new filter

    def _on_marks_saved(self) -> None:
        """Replace a review's message, since Ctrl+Z no longer undoes the review that it names."""
        self.message_posted.emit(TOOL_HINTS[self.viewer.tools.tool])

    def _on_marks_restored(self, bscan_index: int) -> None:
        if self.displayed_item is self.worklist.current_item:
            self.select_bscan(bscan_index)

    def _on_hovered(self, pixel: tuple[int, int] | None) -> None:
        self.findings.details.profile.set_cursor_pixel(pixel)
        self.worklist.user_interacted |= pixel is not None
