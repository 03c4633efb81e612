"""The B-scans that a segmentation run uses, and checks of them. It does not import torch."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

from octviewer.core.errors import InputError
from octviewer.segmentation.bundle import SegmentationBundle, load_segmentation_bundle
from trainer.data.manifest import SPLITS, Example
from trainer.data.validation import DatasetReport
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.sources import Source, assign_split, get_patient_key, read_sources


def split_sources(data: Path, recipe: SegmentationRecipe) -> list[Source]:
    """Read `data`, and hold out validation patients.

    Mask sets are often drawn on the scans of a classification data set, so an unmasked B-scan joins
    the test split if its patient is in the test split of a mask set.
    """
    sources = read_sources(data, recipe.mask_classes)
    masked = [example for source in sources if source.has_masks for example in source.examples]
    if not masked and not recipe.simulated_per_batch:
        raise InputError(f"{data} has no masks, so simulated_per_batch must not be 0")
    test_patients = {get_patient_key(e.patient) for e in masked if e.split == "test"}

    def get_split(source: Source, example: Example) -> str:
        if not source.has_masks and get_patient_key(example.patient) in test_patients:
            return "test"
        return assign_split(example, recipe.validation_fraction)

    sources = [
        replace(source, examples=[replace(e, split=get_split(source, e)) for e in source.examples])
        for source in sources
    ]
    splits = {example.split for source in sources for example in source.examples}
    if "train" not in splits:
        advice = ": add patients, or lower validation_fraction" if "validation" in splits else ""
        raise InputError(f"{data} has no training B-scans{advice}")
    return sources


def load_initial_bundle(recipe: SegmentationRecipe) -> SegmentationBundle | None:
    if not recipe.start_from:
        return None
    bundle = load_segmentation_bundle(recipe.start_from)
    card = bundle.card
    if (card.widths, card.backbone or None) != (recipe.widths, recipe.backbone or None):
        raise InputError(
            f"{recipe.start_from} has another network than this recipe: set widths to "
            f"{list(card.widths)} and backbone to {card.backbone or 'an empty value'}"
        )
    return bundle


def summarize_sources(sources: list[Source]) -> DatasetReport:
    """The counts are by split, then by source."""
    counts = {
        split: dict(Counter(s.name for s in sources for e in s.examples if e.split == split))
        for split in SPLITS
    }
    return DatasetReport(counts, tuple(_find_warnings(sources)), unchecked_count=0)


def validate_segmentation_dataset(
    data: Path, recipe: SegmentationRecipe
) -> Generator[DatasetReport]:
    """The counterpart of `validate_dataset`. Files are decoded only by the run."""
    load_initial_bundle(recipe)
    yield summarize_sources(split_sources(data, recipe))


def _find_warnings(sources: list[Source]) -> Iterator[str]:
    mask_sets = [source for source in sources if source.has_masks]
    if not mask_sets:
        yield "the data has no masks, so only simulated B-scans have ground truth"
    for source in mask_sets:
        train, validation, test = (
            {example.patient for example in source.examples if example.split == split}
            for split in SPLITS
        )
        if train and not validation:
            yield f"{source.name} has no validation patient: add some, or raise validation_fraction"
        if validation and not train:
            yield f"{source.name} has no training patient: add some, or lower validation_fraction"
        if shared := test & (train | validation):
            yield f"patients in both the train and test splits of {source.name}: {len(shared):,}"
    if count := sum(not example.patient for source in sources for example in source.examples):
        yield f"{count:,} scans have no patient id, so a patient may be in two splits"
