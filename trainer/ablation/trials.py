"""Training the trials of a study. An interrupted study resumes where it stopped."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import torch

from octviewer.core.errors import InputError
from octviewer.core.files import write_json
from octviewer.core.output import claim_output_directory
from octviewer.inference.bundle import CARD_FILE
from octviewer.preprocessing.transform import Preprocessing
from trainer.ablation.results import (
    TRIAL_RESULT_FILENAME,
    SplitPredictions,
    StudyResults,
    TrialResult,
    VariantSummary,
    read_trial_result,
)
from trainer.ablation.study import Trial
from trainer.audit.duplicates import DUPLICATES_FILENAME
from trainer.audit.leakage import report_split_leakage
from trainer.data.cache import BScanCache, compute_dataset_fingerprint
from trainer.data.manifest import Example
from trainer.data.splits import split_examples, subsample_training_split
from trainer.evaluation.outputs import escape_surrogates
from trainer.progress import ProgressReporter
from trainer.recipe import Recipe
from trainer.recipe_files import RECIPE_FILENAME, load_recipe
from trainer.run_directory import CHECKPOINT_FILENAME
from trainer.training.calibration import fit_temperature
from trainer.training.hardware import create_accelerator
from trainer.training.initialization import initialize_network
from trainer.training.loop import Trainer
from trainer.training.run import (
    export_bundle,
    select_readable_splits,
)

_Splits = dict[str, list[Example]]

log = logging.getLogger(__name__)


def run_trials(
    dataset: Path,
    trials: list[Trial],
    output_directory: Path,
    training_fraction: float = 1,
    selected_variants: Collection[str] = (),
    *,
    export_bundles: bool = False,
) -> tuple[list[VariantSummary], dict[str, str]]:
    """Return the summaries, and the error of each variant that failed. The others still run.

    All trials have the same splits. A trial's seed affects only the initial weights, the order of
    the B-scans and their augmentation.
    """
    variants = {trial.variant for trial in trials}
    if unknown := set(selected_variants) - variants:
        raise InputError(f"the study has no variant {', '.join(sorted(unknown))}")
    reference = trials[0].recipe
    if create_accelerator(reference).num_processes > 1:
        raise InputError("a study trains in one process: start it without torchrun")
    examples = split_examples(dataset, reference)
    examples = subsample_training_split(examples, training_fraction, reference.seed)
    labels = reference.labels.restrict_to(example.label for example in examples)
    trials = [replace(t, recipe=msgspec.structs.replace(t.recipe, labels=labels)) for t in trials]
    with claim_output_directory(output_directory, "ablate", inputs=[dataset]):
        fingerprints = {
            preprocessing: compute_dataset_fingerprint(examples, preprocessing)
            for preprocessing in {trial.recipe.preprocessing for trial in trials}
        }
        results = StudyResults(trials, output_directory)
        pending = []
        for trial in trials:
            directory = output_directory / trial.directory
            fingerprint = fingerprints[trial.recipe.preprocessing]
            if result := _read_matching_result(directory, trial.recipe, fingerprint):
                results.add_trial(trial, result)
            needs_bundle = export_bundles and not (directory / "model" / CARD_FILE).exists()
            if (not result or needs_bundle) and trial.variant in (selected_variants or variants):
                pending.append(trial)
        if pending and not (output_directory / DUPLICATES_FILENAME).exists():
            report_split_leakage(examples, output_directory)

        @cache
        def open_cache(preprocessing: Preprocessing) -> tuple[BScanCache, _Splits]:
            path = output_directory / f"scans-{fingerprints[preprocessing][:8]}.h5"
            bscans = BScanCache(path, examples, preprocessing, ProgressReporter(output_directory))
            return bscans, select_readable_splits(examples, bscans)

        errors: dict[str, str] = {}
        for number, trial in enumerate(pending, 1):
            if trial.variant in errors:
                continue
            bscans, splits = open_cache(trial.recipe.preprocessing)
            directory = output_directory / trial.directory
            log.info("trial %d of %d: %s", number, len(pending), trial.directory)
            try:
                result = _run_trial(trial.recipe, bscans, splits, directory, export=export_bundles)
                results.add_trial(trial, result)
            except InputError as error:
                log.warning("%s failed: %s", trial.variant, error)
                errors[trial.variant] = str(error)
            results.write_tables()
        return results.write_tables(), errors


def _read_matching_result(directory: Path, recipe: Recipe, fingerprint: str) -> TrialResult | None:
    """Raise if `directory` holds other files, or a trial with another recipe or data set."""
    if not any(directory.glob("[!.]*")):
        return None
    recipe_path = directory / RECIPE_FILENAME
    stored_recipe = load_recipe(str(recipe_path)) if recipe_path.exists() else None
    if stored_recipe is None or stored_recipe.name != recipe.name:
        raise InputError(f"{directory} is not a trial of this study: choose another --out")
    result = read_trial_result(directory)
    if (result or (directory / CHECKPOINT_FILENAME).exists()) and stored_recipe != recipe:
        raise InputError(f"{directory} was trained with other settings: choose another --out")
    if result and result.dataset_fingerprint != fingerprint:
        raise InputError(f"{directory} was trained on other data: choose another --out")
    return result


def _run_trial(
    recipe: Recipe, bscans: BScanCache, splits: _Splits, directory: Path, *, export: bool
) -> TrialResult:
    directory.mkdir(parents=True, exist_ok=True)
    write_json(directory / RECIPE_FILENAME, recipe)
    checkpoint = directory / CHECKPOINT_FILENAME
    torch.manual_seed(recipe.seed)
    network = initialize_network(recipe, resuming=checkpoint.exists())
    reporter = ProgressReporter(directory, recipe.epochs)
    trainer = Trainer(network, recipe, bscans, create_accelerator(recipe), reporter)
    trainer.fit(splits["train"], splits["validation"], checkpoint)
    outputs = {
        name: trainer.predict(splits[name]) for name in ("validation", "test") if splits[name]
    }
    if export:
        export_bundle(trainer, outputs["validation"], splits, directory)
    logits, targets, _ = (column.cpu().numpy() for column in outputs["validation"])
    temperature = fit_temperature(logits, recipe.labels.get_match_matrix()[targets])
    predictions = {
        name: SplitPredictions(
            files=[escape_surrogates(example.path) for example in splits[name]],
            target_labels=[example.label for example in splits[name]],
            probabilities=(outputs[name][0] / temperature).softmax(1).tolist(),
        )
        for name in outputs
    }
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    result = TrialResult(bscans.fingerprint, parameter_count, trainer.best_epoch, predictions)
    write_json(directory / TRIAL_RESULT_FILENAME, result)
    checkpoint.unlink()  # five times the size of the weights
    return result
