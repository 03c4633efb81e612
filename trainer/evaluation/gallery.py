"""The error gallery: the most confident errors, with de-identified images."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from octviewer.classification.results import BScanResult
from octviewer.core.arrays import UInt8Array
from octviewer.preprocessing.crop import find_crop_region
from octviewer.preprocessing.retina import resample
from octviewer.presentation.burned_in_text import mask_burned_in_text
from trainer.evaluation.metrics import GalleryEntry
from trainer.evaluation.predictions import ModelPredictions, Sample

_MAX_ENTRIES = 12
_MAX_ENTRIES_PER_PATIENT = 2
_IMAGE_SIZE = 384, 256


class GalleryImage(NamedTuple):
    image: UInt8Array | None
    """None if de-identification masks all of it."""
    file_name: str = ""


def find_worst_errors(predictions: ModelPredictions) -> list[GalleryEntry]:
    """Incorrect or under-triaged predictions. A rejected image may be a letter, so is omitted."""
    scored = predictions.scored
    rows = np.flatnonzero(scored.accepted & ~scored.correct | scored.under_triaged)
    counts: Counter[str] = Counter()
    entries = []
    for row in rows[np.argsort(-scored.confidence[rows], kind="stable")].tolist():
        patient = predictions.bootstrap.patients[row]
        counts[patient] += 1
        if counts[patient] <= _MAX_ENTRIES_PER_PATIENT:
            entry = GalleryEntry(
                row=row,
                target=predictions.examples[row].label,
                label=scored.labels.names[scored.predicted[row]],
                confidence=float(scored.confidence[row]),
                unsure=bool(scored.unsure[row]),
            )
            entries.append(entry)
    return entries[:_MAX_ENTRIES]


def render_gallery_images(sample: Sample, *, include_identifiers: bool) -> list[GalleryImage]:
    def render_image(result: BScanResult, _: np.random.Generator) -> GalleryImage:
        assert result.bscan
        image = result.bscan.to_uint8()
        if include_identifiers:
            return GalleryImage(resample(image, _IMAGE_SIZE), result.bscan_id.path.name)
        masked = find_crop_region(image).extract(mask_burned_in_text(image))
        return GalleryImage(resample(masked, _IMAGE_SIZE) if np.ptp(masked) else None)

    return sample.map_bscans("Error gallery", render_image, classify=False)
