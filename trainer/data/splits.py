"""Splitting a data set into training and validation, by patient."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from octviewer.core.errors import InputError
from trainer.data.manifest import Example, read_manifest
from trainer.recipe import Recipe


def split_examples(data: Path, recipe: Recipe) -> list[Example]:
    """Read `data` as a run uses it: with `recipe.label_map` applied, and a validation split."""
    label_map = {old.upper(): new.upper() for old, new in recipe.label_map.items()}
    examples = read_manifest(data, recipe.patient_pattern)
    if unknown := label_map.keys() - {example.label for example in examples}:
        raise InputError(f"label_map names {', '.join(sorted(unknown))}, which {data} lacks")
    examples = [replace(e, label=label_map.get(e.label, e.label)) for e in examples]
    if not recipe.keep_validation:
        examples = [replace(e, split="train") if e.split != "test" else e for e in examples]
    present = {example.label for example in examples}
    if len(present) < 2 and not (recipe.start_from and recipe.keep_labels):
        raise InputError(f"{data} has only one label: add another, or fine-tune with keep_labels")
    if untrained := present - {example.label for example in examples if example.split == "train"}:
        raise InputError(f"no training scans of {', '.join(sorted(untrained))}")
    return assign_validation_split(examples, recipe.validation_share, recipe.seed)


def assign_validation_split(examples: list[Example], fraction: float, seed: int) -> list[Example]:
    """Move about `fraction` of each label and source to validation, unless the data has its own.

    A patient's scans stay together. A scan with no patient id counts as its own patient.
    """
    if any(example.split == "validation" for example in examples):
        return examples
    patients: defaultdict[str, list[Example]] = defaultdict(list)
    for example in examples:
        if example.split == "train":
            patients[example.patient or str(example.path)].append(example)
    totals = Counter((e.label, e.source) for scans in patients.values() for e in scans)
    held_out_counts: Counter[tuple[str, str]] = Counter()
    held_out: set[Example] = set()
    groups = list(patients.values())
    for index in np.random.default_rng(seed).permutation(len(groups)):
        counts = Counter((example.label, example.source) for example in groups[index])
        if all(
            held_out_counts[stratum] + count <= max(round(fraction * totals[stratum]), 1)
            and held_out_counts[stratum] + count < totals[stratum]
            for stratum, count in counts.items()
        ):
            held_out_counts += counts
            held_out.update(groups[index])
    if not held_out:
        raise InputError("too few patients to hold any out for validation")
    return [replace(e, split="validation") if e in held_out else e for e in examples]


def subsample_training_split(examples: list[Example], fraction: float, seed: int) -> list[Example]:
    """Keep `fraction` of the training examples of each label and source, and all others."""
    strata: defaultdict[tuple[str, str], list[Example]] = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(examples)):
        if (example := examples[index]).split == "train":
            strata[example.label, example.source].append(example)
    selected = {
        e for scans in strata.values() for e in scans[: max(round(fraction * len(scans)), 1)]
    }
    return [example for example in examples if example.split != "train" or example in selected]
