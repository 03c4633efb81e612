"""Loading and validating the models and data sets of a plan. It does not import torch."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.core.errors import InputError
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan
from octviewer.scans.signatures import Format, identify_format
from trainer.data.manifest import Example, read_manifest
from trainer.evaluation.outputs import escape_surrogates
from trainer.evaluation.plan import EvaluationPlan


@dataclass(frozen=True)
class EvaluationSet:
    examples: list[Example]
    split: str
    """`test`, or `all` if the data set has no test split."""
    excluded_labels: list[str]
    """Labels of the data set that a model does not have."""


def load_models(plan: EvaluationPlan) -> dict[str, ClassifierBundle]:
    """The bundles by unique name. A study's trials share a title, and differ in their cards."""
    bundles = [load_classifier_bundle(model) for model in plan.models]
    card_names = defaultdict(set)
    for bundle in bundles:
        card_names[bundle.title].add(bundle.card.name)
    names = [
        f"{bundle.card.name}/{bundle.title}" if len(card_names[bundle.title]) > 1 else bundle.title
        for bundle in bundles
    ]
    return {
        f"{name} ({number})" if names.count(name) > 1 else name: bundle
        for number, (name, bundle) in enumerate(zip(names, bundles, strict=True), 1)
    }


def read_evaluation_sets(
    plan: EvaluationPlan, models: dict[str, ClassifierBundle]
) -> dict[str, EvaluationSet]:
    """By their keys in the output: `first`, and `second` for an external data set."""
    paths = {"first": plan.data, "second": plan.against}
    return {
        key: _read_evaluation_set(Path(path), models, exclude_unknown_labels=plan.shared_labels)
        for key, path in paths.items()
        if path
    }


def _read_evaluation_set(
    path: Path, models: dict[str, ClassifierBundle], *, exclude_unknown_labels: bool
) -> EvaluationSet:
    examples = read_manifest(path)
    test_examples = [example for example in examples if example.split == "test"]
    examples = test_examples or examples
    labels = {example.label for example in examples}
    unknown_labels: set[str] = set()
    for name, bundle in models.items():
        unknown_labels |= labels - set(bundle.card.labels.names)
        if unknown_labels == labels or (unknown_labels and not exclude_unknown_labels):
            raise InputError(
                f"the model {name} does not have these labels: {', '.join(sorted(unknown_labels))} "
                f"(it has {', '.join(bundle.card.labels.names)})"
            )
    examples = [example for example in examples if example.label not in unknown_labels]
    _reject_repeated_series(examples)
    split = "test" if test_examples else "all"
    return EvaluationSet(examples, split, sorted(map(escape_surrogates, unknown_labels)))


def _reject_repeated_series(examples: list[Example]) -> None:
    """Any file of a DICOM series opens the whole series, which would be scored once per row."""
    first_listed: dict[Path, Path] = {}
    for path in (example.path for example in examples):
        if path in first_listed:
            raise InputError(
                f"{first_listed[path]} and {path} are B-scans of one DICOM series, which takes one "
                "label: list only one of its files"
            )
        with suppress(OSError, ScanError):  # reported in the file's row of results.csv
            if path.is_file() and identify_format(path) == Format.DICOM:
                first_listed |= dict.fromkeys(open_scan(path)[0].bscan_paths or (), path)
