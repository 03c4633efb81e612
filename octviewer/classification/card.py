"""The model card of a classifier. The field names are the keys of `card.json`."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from octviewer.classification.labels import Labels
from octviewer.inference.bundle import ModelCard
from octviewer.networks.settings import NetworkSettings
from octviewer.preprocessing.transform import Preprocessing


class Calibration(Struct, frozen=True):
    """Fitted on the validation split."""

    temperature: Annotated[float, Meta(gt=0)] = 1
    unsure_below: float = 0
    """A prediction with a lower confidence is `unsure`."""
    healthy_unsure_below: float = 0
    """The threshold for the healthy label. It is stricter, since those scans are not reviewed."""
    not_oct_below: float = 0
    """An image with a lower `oct_score` is rejected. 0 if the domain head was not trained."""


class Scores(Struct, frozen=True):
    """Fractions, with hierarchical matching. A rejected B-scan counts as an error."""

    scans: int
    accuracy: float
    balanced_accuracy: float
    ece: float
    error_detection_auc: float | None
    unsure: float
    refused: float
    missed_disease: float | None
    """The fraction of diseased B-scans predicted as healthy with status `ok`."""
    recall: dict[str, float]


class Training(Struct, frozen=True):
    scans: dict[str, dict[str, int]]
    """Counts by split, then by label."""
    credits: dict[str, str]
    recipe: dict[str, Any]
    best_epoch: int


class ClassifierCard(ModelCard, frozen=True, kw_only=True):
    architecture: NetworkSettings
    labels: Labels
    preprocessing: Preprocessing
    calibration: Calibration
    training: Training
    results: dict[str, dict[str, Scores]] = {}
    """By split, then `all` and each source."""
