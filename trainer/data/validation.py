"""Checks of a data set before training. Imports no torch."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.core.errors import InputError
from trainer.audit.fingerprints import compute_fingerprint
from trainer.audit.leakage import describe_leakage, find_split_duplicates
from trainer.data.manifest import SPLITS, Example, count_labels, read_bscan
from trainer.data.splits import split_examples
from trainer.recipe import Recipe

_MIN_SCANS_PER_LABEL = 20
_MAX_LISTED_ERRORS = 20
_REPORT_INTERVAL = 50


@dataclass(frozen=True)
class DatasetReport:
    counts: dict[str, dict[str, int]]
    """By split, then by label after `Recipe.label_map`."""
    problems: tuple[str, ...]
    """Warnings, which do not stop a run."""
    unchecked_count: int
    """Files that have not been read yet."""
    model_labels: tuple[str, ...] = ()
    """The labels of `Recipe.start_from`, which `Recipe.label_map` can map to."""


def validate_dataset(data: Path, recipe: Recipe) -> Generator[DatasetReport]:
    """Yield the counts at once, then updates as files are read and duplicates are found."""
    examples = split_examples(data, recipe)
    model_labels = get_start_labels(recipe)
    warnings = tuple(find_dataset_warnings(examples, model_labels))
    report = DatasetReport(count_labels(examples), warnings, len(examples), model_labels)
    yield report
    errors = []
    fingerprints = []
    for count, example in enumerate(examples, 1):
        try:
            image = read_bscan(example).to_uint8()
            fingerprints.append(compute_fingerprint(example.path, 0, image))
        except InputError as error:
            errors.append(f"{example.path.name} cannot be used: {error}")
        if count % _REPORT_INTERVAL == 0 or count == len(examples):
            problems = (*warnings, *errors[:_MAX_LISTED_ERRORS])
            if len(errors) > _MAX_LISTED_ERRORS:
                problems += (f"{len(errors) - _MAX_LISTED_ERRORS:,} more cannot be used",)
            report = replace(report, problems=problems, unchecked_count=len(examples) - count)
            yield report
    duplicates = []
    for batch in find_split_duplicates(examples, fingerprints):
        duplicates += batch
        yield replace(report, problems=(*report.problems, *describe_leakage(examples, duplicates)))


def get_start_labels(recipe: Recipe) -> tuple[str, ...]:
    return load_classifier_bundle(recipe.start_from).card.labels.names if recipe.start_from else ()


def find_dataset_warnings(
    examples: list[Example], model_labels: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield whatever would make a run misleading. `model_labels` are the starting model's."""
    counts = count_labels(examples)
    new_labels = [label for label in counts["train"] if label not in model_labels]
    if model_labels and new_labels:
        yield (
            f"the starting model lacks {', '.join(new_labels)}, so each becomes a new class: to "
            f"use one of {', '.join(model_labels)} instead, set label_map.{new_labels[0]}"
        )
    if len(counts["train"]) == 1:
        yield "the data has one label, so validation cannot show errors on the others"
    patient_splits: defaultdict[str, set[str]] = defaultdict(set)
    for example in examples:
        if example.patient:
            patient_splits[example.patient].add(example.split)
    if missing_count := sum(not example.patient for example in examples):
        yield (
            f"{missing_count:,} scans have no patient id, so a patient may be in two splits: "
            "give a table with a patient column, or set patient_pattern"
        )
    overlaps = Counter(frozenset(splits) for splits in patient_splits.values() if len(splits) > 1)
    for splits, count in overlaps.items():
        names = " and ".join(split for split in SPLITS if split in splits)
        yield f"{count:,} patient{' is' if count == 1 else 's are'} in {names}"
    if rare := [label for label, count in counts["train"].items() if count < _MIN_SCANS_PER_LABEL]:
        yield f"fewer than {_MIN_SCANS_PER_LABEL} training scans of {', '.join(rare)}"
    if unvalidated := [label for label in counts["train"] if label not in counts["validation"]]:
        yield f"no validation scans of {', '.join(unvalidated)}"
