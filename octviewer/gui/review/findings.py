"""The findings panel: the prediction, the measurements and the review controls."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QTabWidget, QVBoxLayout, QWidget

from octviewer.classification.aggregation import SecondOpinion, VolumePrediction
from octviewer.classification.labels import Labels
from octviewer.classification.results import Status
from octviewer.gui import theme
from octviewer.gui.review.badges import format_opinion, get_badge, get_predicted_badge
from octviewer.gui.review.bscan_details import BScanDetails
from octviewer.gui.review.en_face import EnFacePanel
from octviewer.gui.review.findings_table import FindingsTable
from octviewer.gui.review.review_bar import ReviewBar
from octviewer.gui.review.volume_controller import VolumeController
from octviewer.gui.widgets.text import (
    ElidedLabel,
    capitalize_message,
    create_label,
    escape_tooltip,
    set_text_color,
)
from octviewer.measurement.lesions import LESION_NAMES
from octviewer.presentation.en_face import EnFaceKind
from octviewer.presentation.formatting import format_edits, format_probability, format_support
from octviewer.presentation.measurement_text import format_measurement_notes
from octviewer.presentation.scene import Scene
from octviewer.presentation.worklist import WorklistItem


class FindingsPanel(QWidget):
    def __init__(self, controller: VolumeController) -> None:
        super().__init__()
        self.setMinimumWidth(280)
        self.headline = create_label(role="headline", wrap=True)
        self.confidence = create_label(role="headline")
        self.description = create_label(wrap=True)
        self.remarks = create_label(role="muted", wrap=True)
        self.remarks.setFixedHeight(32)
        self.remarks.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.second_opinion_box = QCheckBox("Second opinion")
        self.second_opinion_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.second_opinion_box.setToolTip("Classify every scan with the other shipped model too")
        self.second_opinion_label = create_label(wrap=True)
        self._controller = controller
        self.table = FindingsTable()
        self.measurement_notes = create_label(role="muted", wrap=True)
        self.edit_summary = ElidedLabel("warning")
        self.details = BScanDetails()
        self._model_tab = QWidget()
        model_layout = QVBoxLayout(self._model_tab)
        model_layout.setContentsMargins(0, 8, 0, 0)
        model_layout.setSpacing(0)
        model_layout.addWidget(self.second_opinion_box)
        model_layout.addWidget(self.details, 1)
        self.en_face = EnFacePanel(controller)
        self.review_bar = ReviewBar(controller)
        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.addTab(self.en_face, "En face")
        self.tabs.addTab(self._model_tab, "Model")
        self.tabs.tabBarClicked.connect(self._on_tab_clicked)
        self._preferred_tab: QWidget | None = None

        layout = QVBoxLayout(self)
        layout.setContentsMargins(14, 6, 14, 8)
        layout.setSpacing(3)
        headline_layout = QHBoxLayout()
        headline_layout.addWidget(self.headline, 1)
        headline_layout.addWidget(self.confidence)
        layout.addLayout(headline_layout)
        layout.addWidget(self.description)
        layout.addWidget(self.remarks)
        layout.addWidget(self.second_opinion_label)
        layout.addWidget(self.table)
        layout.addWidget(self.edit_summary)
        layout.addWidget(self.measurement_notes)
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.review_bar)
        self.table.clicked.connect(self._show_map)
        self.second_opinion_box.toggled.connect(self.second_opinion_label.setVisible)
        self.second_opinion_label.hide()
        controller.changed.connect(self._refresh_measurements)
        self.show_scene(None)
        self._refresh_measurements()

    def show_scene(self, scene: Scene | None) -> None:
        volume = scene.result.volume if scene else None
        is_volume = bool(volume and volume.bscan_count > 1)
        has_en_face = is_volume or bool(volume and volume.read_fundus)
        default_tab = self.en_face if is_volume else self._model_tab
        self.tabs.tabBar().setVisible(has_en_face)
        self.tabs.setCurrentWidget((has_en_face and self._preferred_tab) or default_tab)
        self.details.show_scene(scene)
        self.en_face.set_bscan_index(scene.result.bscan_index if scene else 0)

    def show_prediction(
        self, item: WorklistItem | None, second_opinion: SecondOpinion | None, labels: Labels
    ) -> None:
        """Show the volume's prediction. A reviewer's correction replaces it in the headline."""
        for label in (
            self.headline,
            self.confidence,
            self.description,
            self.remarks,
            self.second_opinion_label,
        ):
            label.clear()
        if item is None:
            return
        prediction = item.prediction
        predicted_badge = get_predicted_badge(item, labels)
        badge = (
            get_badge(Status.OK, item.correction, labels) if item.correction else predicted_badge
        )
        self.headline.setText(badge.text)
        set_text_color(self.headline, badge.color)
        self.description.setText(labels.meanings.get(badge.text, ""))
        if item.correction:
            support = f", {format_support(prediction)}" if prediction.label else ""
            self.remarks.setText(f"Reviewer’s label.\nPrediction: {predicted_badge.text}{support}")
        elif prediction.label is None:
            self.description.setText(capitalize_message(prediction.message))
        else:
            if item.is_provisional(labels):
                self.description.setText("Provisional: not yet checked for fluid")
            self.confidence.setText(format_support(prediction))
            is_volume = len(item.results) > 1
            tooltip = "B-scans with this label" if is_volume else "Calibrated confidence"
            self.confidence.setToolTip("" if prediction.overridden_label else tooltip)
            self.remarks.setText(_format_remarks(prediction, labels))
        self.remarks.setToolTip(escape_tooltip(self.remarks.text()))
        if second_opinion and prediction.label:
            is_disputed = second_opinion.contradicts(prediction.label)
            symbol = "✓ " if second_opinion.supports_label(prediction.label) else ""
            text = ("≠ " if is_disputed else symbol) + format_opinion(second_opinion)
            self.second_opinion_label.setText(f"Second opinion: {text}")
            set_text_color(self.second_opinion_label, theme.WARNING if is_disputed else theme.TEXT)

    def _refresh_measurements(self) -> None:
        controller = self._controller
        state = controller.state
        volume = controller.source_volume
        findings = state.findings if state else []
        notes = format_measurement_notes(state.measurements) if state and findings else []
        if volume and not (state and state.segmentations):  # placeholders keep the layout steady
            titles = ["Central thickness"] if volume.bscan_count > 1 else []
            findings = [(title, "…") for title in (*titles, *LESION_NAMES)]
        elif state and state.analysis.label and not findings:
            notes = ["no A-scan could be segmented, so nothing is measured"]
        self.table.set_findings(findings)
        self.measurement_notes.setText(" ".join(f"{capitalize_message(note)}." for note in notes))
        self.measurement_notes.setVisible(bool(notes))
        edits = format_edits(controller.annotations.get_edits())
        self.edit_summary.setText(f"Edited: {'; '.join(edits)}")
        self.edit_summary.setToolTip("\n".join(edits))
        self.edit_summary.setVisible(bool(edits))

    def _show_map(self, title: str) -> None:
        """Show the en face map of the finding `title`."""
        if self.tabs.tabBar().isVisible():
            name = next((name for name in LESION_NAMES if name in title), "THICKNESS")
            self.en_face.view_box.set_value(EnFaceKind[name])
            self.tabs.setCurrentWidget(self.en_face)
            self._preferred_tab = self.en_face

    def _on_tab_clicked(self, index: int) -> None:
        self._preferred_tab = self.tabs.widget(index)


def _format_remarks(prediction: VolumePrediction, labels: Labels) -> str:
    if prediction.overridden_label:
        return capitalize_message(prediction.message)
    remarks = ["Low confidence."] if prediction.status == Status.UNSURE else []
    key_prediction = prediction.key_result.prediction
    is_volume = prediction.key_result.volume_info.bscan_count > 1
    if prediction.message or is_volume or key_prediction is None:
        remarks.append(capitalize_message(prediction.message))
    elif len(group := labels.get_group(key_prediction.label)) > 1:
        probability = sum(key_prediction.probabilities[labels.names.index(name)] for name in group)
        remarks.append(f"Any of {', '.join(group)}: {format_probability(probability)}")
    return " ".join(remarks)
