"""The classifier's prediction for the simulated B-scan, and its most probable labels."""

from PySide6.QtWidgets import QWidget

from octviewer.classification.results import BScanResult
from octviewer.gui import theme
from octviewer.gui.review.badges import STATUS_NAMES, get_badge
from octviewer.gui.widgets.buttons import create_column_layout, create_row_layout
from octviewer.gui.widgets.plots import Bar, BarChart
from octviewer.gui.widgets.text import capitalize_message, create_label, set_text_color
from octviewer.presentation.formatting import format_probability

_BAR_COUNT = 3
_PENDING_LABEL = "…"


class PredictionPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.label = create_label("", "headline", wrap=True)
        self.confidence = create_label("", "headline")
        self.note = create_label("", "muted", wrap=True)
        self.bars = BarChart()
        heading = create_label("PREDICTION (SIMULATED)", "section")
        headline = create_row_layout(self.label, self.confidence, stretch=self.label)
        self.setLayout(create_column_layout(heading, headline, self.note, self.bars, spacing=2))
        self.setFixedHeight(134)  # so that the fundus image below does not move
        self.show_result(None, has_heatmap=False)

    def show_result(self, result: BScanResult | None, *, has_heatmap: bool) -> None:
        """None shows that a prediction is pending."""
        if result is None:
            if self.label.text() != _PENDING_LABEL:
                self._set_contents(_PENDING_LABEL, "Classifying", [Bar("", 0, "")] * _BAR_COUNT)
        elif result.prediction and result.bundle:
            prediction = result.prediction
            labels = result.bundle.card.labels
            _, label, color = get_badge(result.status, prediction.label, labels)
            ranked = sorted(zip(prediction.probabilities, labels.names, strict=True), reverse=True)
            bars = []
            for probability, name in ranked[:_BAR_COUNT]:
                bar_color = color if name == label else theme.MUTED
                bars.append(Bar(name, probability, format_probability(probability), bar_color))
            note = STATUS_NAMES[result.status] + ("" if has_heatmap else "; no heatmap")
            self._set_contents(label, note, bars, color, format_probability(prediction.confidence))
        else:
            self._set_contents(STATUS_NAMES[result.status], capitalize_message(result.message), [])

    def _set_contents(
        self, label: str, note: str, bars: list[Bar], color: str = theme.MUTED, confidence: str = ""
    ) -> None:
        self.label.setText(label)
        set_text_color(self.label, color)
        self.confidence.setText(confidence)
        self.note.setText(note)
        self.bars.set_bars(bars)
