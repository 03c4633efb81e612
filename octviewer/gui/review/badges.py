"""A result's symbol, text and color. The color is redundant, for accessibility."""

from typing import NamedTuple

from octviewer.classification.aggregation import SecondOpinion
from octviewer.classification.labels import Labels
from octviewer.classification.results import Status
from octviewer.gui import theme
from octviewer.presentation.worklist import WorklistItem

STATUS_NAMES = {
    Status.OK: "Confident",
    Status.UNSURE: "Low confidence",
    Status.NOT_OCT: "Rejected",
    Status.ERROR: "Error",
    Status.PENDING: "Pending",
}


class Badge(NamedTuple):
    symbol: str
    text: str
    color: str


def get_badge(status: Status, label: str | None, labels: Labels) -> Badge:
    if label is None:
        symbol = {Status.ERROR: "✕", Status.NOT_OCT: "–", Status.PENDING: "○"}[status]
        color = theme.TEXT if status == Status.ERROR else theme.MUTED
        return Badge(symbol, STATUS_NAMES[status], color)
    if status == Status.UNSURE:
        return Badge("?", label, theme.WARNING)
    if label == labels.healthy:
        return Badge("✓", label, theme.HEALTHY)
    if labels.is_urgent(label):
        return Badge("▲", label, theme.URGENT)
    return Badge("●", label, theme.ACCENT)


def get_predicted_badge(item: WorklistItem, labels: Labels) -> Badge:
    """A provisional label has the symbol and color of a pending result."""
    badge = get_badge(item.prediction.status, item.prediction.label, labels)
    if item.is_provisional(labels):
        return get_badge(Status.PENDING, None, labels)._replace(text=badge.text)
    return badge


def format_opinion(opinion: SecondOpinion) -> str:
    return opinion.label or STATUS_NAMES[Status.NOT_OCT]
