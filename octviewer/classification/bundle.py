"""Classification bundles, and the shipped classifiers."""

from pathlib import Path
from typing import TYPE_CHECKING

from octviewer.classification.card import ClassifierCard
from octviewer.inference.bundle import Bundle

if TYPE_CHECKING:
    from octviewer.classification.module import InferenceModule

DEFAULT_MODEL = "physiospeck"
SECOND_MODEL = "psf"


class ClassifierBundle(Bundle[ClassifierCard]):
    task = "classification"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return 1, *self.card.preprocessing.shape

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"probabilities": (len(self.card.labels.names),)}

    def load_module(self) -> "InferenceModule":
        from octviewer.classification.module import InferenceModule

        return InferenceModule.from_bundle(self)


def list_shipped_classifiers() -> dict[str, Path]:
    return ClassifierBundle.list_shipped()


def load_classifier_bundle(name_or_path: str | Path | None = None) -> ClassifierBundle:
    return ClassifierBundle.load(name_or_path or DEFAULT_MODEL, ClassifierCard)


def load_second_opinion_bundle(primary: ClassifierBundle) -> ClassifierBundle:
    """The shipped classifier to compare `primary` with."""
    is_second = primary.is_shipped and primary.directory.name == SECOND_MODEL
    return load_classifier_bundle(DEFAULT_MODEL if is_second else SECOND_MODEL)
