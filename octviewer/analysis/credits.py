"""The credits of the shipped models' training data."""

from octviewer.classification.bundle import list_shipped_classifiers, load_classifier_bundle
from octviewer.segmentation.bundle import load_segmentation_bundle


def get_data_credits() -> list[str]:
    """One for each data set, without duplicates."""
    cards = (load_classifier_bundle(name).card for name in list_shipped_classifiers())
    credits = [*(card.training.credits for card in cards), load_segmentation_bundle().card.credits]
    return list(dict.fromkeys(line for lines in credits for line in lines.values()))
