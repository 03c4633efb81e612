"""A training run from data set to bundle, and its run directory."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from octviewer.analysis.service import AnalysisService
from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.classification.card import ClassifierCard, Scores, Training
from octviewer.classification.classifier import Classifier
from octviewer.classification.results import Status
from octviewer.core.errors import InputError
from octviewer.core.files import write_json
from octviewer.inference.bundle import CARD_FILE
from trainer.audit.leakage import report_split_leakage
from trainer.data.cache import BScanCache
from trainer.data.manifest import SPLITS, Example, count_labels
from trainer.data.splits import split_examples
from trainer.data.validation import find_dataset_warnings, get_start_labels
from trainer.progress import FINISHED_STAGE, ProgressReporter, ValidationResult
from trainer.recipe import Recipe
from trainer.recipe_files import RECIPE_FILENAME, load_recipe
from trainer.run_directory import CHECKPOINT_FILENAME, open_run_directory
from trainer.scoring import ScoredPredictions, analyze_examples, match_examples, score_by_source
from trainer.training.calibration import fit_calibration
from trainer.training.export import write_bundle
from trainer.training.hardware import create_accelerator
from trainer.training.initialization import has_pretrained_weights, initialize_network
from trainer.training.loop import Trainer

log = logging.getLogger(__name__)


def train_model(data: Path, recipe: Recipe, run_directory: Path, *, resume: bool = False) -> None:
    """Write a bundle to `run_directory/model`. The test split is used only for reporting."""
    examples = split_examples(data, recipe)
    recipe = resolve_recipe(recipe, {example.label for example in examples}, run_directory)
    accelerator = create_accelerator(recipe)
    checkpoint = run_directory / CHECKPOINT_FILENAME
    is_main = accelerator.is_main_process
    if not is_main:
        logging.getLogger("trainer").setLevel(logging.ERROR)
    reporter = ProgressReporter(run_directory if is_main else None, recipe.epochs)
    with ExitStack() as stack:
        if is_main:
            stack.enter_context(
                open_run_directory(run_directory, data, recipe, reporter, resume=resume)
            )
        with accelerator.main_process_first():
            torch.manual_seed(recipe.seed)
            network = initialize_network(recipe, resuming=checkpoint.exists())
            non_test = [example for example in examples if example.split != "test"]
            cache = BScanCache(run_directory / "scans.h5", non_test, recipe.preprocessing, reporter)
        start_labels = () if checkpoint.exists() else get_start_labels(recipe)
        splits = select_readable_splits(examples, cache, start_labels)
        if is_main and not checkpoint.exists():
            reporter.set_stage("Searching for duplicates between splits")
            report_split_leakage(examples, run_directory)
        suffix = f" in {count} processes" if (count := accelerator.num_processes) > 1 else ""
        log.info("training on %s%s", accelerator.device.type, suffix)
        if recipe.start_from:
            log.info("fine-tuning %s, for %s", recipe.start_from, ", ".join(recipe.labels.names))
        if recipe.frozen_epochs and not has_pretrained_weights(recipe):
            log.warning("frozen_epochs is ignored, since the backbone has no pretrained weights")
        trainer = Trainer(network, recipe, cache, accelerator, reporter)
        trainer.fit(splits["train"], splits["validation"], checkpoint)
        validation_outputs = trainer.predict(splits["validation"])
        accelerator.end_training()
        if is_main:
            reporter.set_stage("Writing the model")
            log.info("writing and scoring the model")
            export_bundle(trainer, validation_outputs, splits, run_directory)
            reporter.set_stage(FINISHED_STAGE)


def resolve_recipe(recipe: Recipe, data_labels: set[str], run_directory: Path) -> Recipe:
    """Set the labels to the data's, and inherit `start_from`'s other labels and auxiliary heads.

    Data that shares no label with `start_from` is a new task, and inherits no labels. A started
    run inherits from its own stored recipe instead.
    """
    labels = set(data_labels)
    network = recipe.network
    if recipe.start_from:
        if (run_directory / CHECKPOINT_FILENAME).exists():
            stored = load_recipe(str(run_directory / RECIPE_FILENAME))
            start_labels = stored.labels
            start_network = stored.network
        else:
            card = load_classifier_bundle(recipe.start_from).card
            start_labels = card.labels
            start_network = card.architecture
        if recipe.keep_labels and labels.intersection(start_labels.names):
            labels.update(start_labels.names)
        if "auxiliary_heads" not in recipe.trainable:
            network = replace(
                network, findings=start_network.findings, input_check=start_network.input_check
            )
    if len(labels) < 2:
        raise InputError(
            f"the data has only the label {min(labels)}, which {recipe.start_from} lacks: "
            f"add another label, or set label_map.{min(labels)}"
        )
    return replace(recipe, labels=recipe.labels.restrict_to(labels), network=network)


def export_bundle(
    trainer: Trainer,
    validation_outputs: list[torch.Tensor],
    splits: dict[str, list[Example]],
    run_directory: Path,
) -> None:
    """`validation_outputs` is the result of `trainer.predict` on the validation split."""
    recipe = trainer.recipe
    logits, targets, oct_scores = (column.numpy() for column in validation_outputs)
    calibration = fit_calibration(logits, targets, oct_scores, recipe)
    if recipe.start_from and recipe.trainable == ("auxiliary_heads",):  # the logits are unchanged
        calibration = load_classifier_bundle(recipe.start_from).card.calibration
    card = ClassifierCard(
        name=recipe.name,
        architecture=recipe.network,
        labels=recipe.labels,
        preprocessing=recipe.preprocessing,
        calibration=calibration,
        training=_build_provenance(recipe, splits, trainer.best_epoch),
    )
    bundle = ClassifierBundle(run_directory / "model", card)
    write_bundle(bundle, trainer.candidate.state_dict())
    _record_results(bundle, splits, recipe, trainer.reporter)


def select_readable_splits(
    examples: list[Example], cache: BScanCache, start_labels: tuple[str, ...] = ()
) -> dict[str, list[Example]]:
    """Group the readable examples by split, and log the counts, skipped files and warnings."""
    for path, error in cache.skipped.items():
        log.warning("skipped %s: %s", path, error)
    readable = [example for example in examples if example.path not in cache.skipped]
    splits = {split: [e for e in readable if e.split == split] for split in SPLITS}
    if missing := {e.label for e in examples} - {e.label for e in splits["train"]}:
        raise InputError(f"no readable training scans of {', '.join(sorted(missing))}")
    if not splits["validation"]:
        raise InputError("no readable validation scans")
    for split, counts in count_labels(readable).items():
        log.info("%s scans: %s", split, ", ".join(f"{n} {label}" for label, n in counts.items()))
    for warning in find_dataset_warnings(readable, start_labels):
        log.warning(warning)
    return splits


def _build_provenance(
    recipe: Recipe, splits: dict[str, list[Example]], best_epoch: int
) -> Training:
    """Paths keep only their last component: cards are shared, and paths can identify people."""
    sources = {example.source for example in splits["train"]}
    credits = {name: text for name, text in recipe.credits.items() if name in sources}
    for ancestor in filter(None, (recipe.start_from, *recipe.teachers)):
        with suppress(InputError):  # a resumed run does not require `start_from` to exist
            credits = load_classifier_bundle(ancestor).card.training.credits | credits
    public_recipe = replace(
        recipe,
        start_from=recipe.start_from and Path(recipe.start_from).name,
        backbone_weights=recipe.backbone_weights and Path(recipe.backbone_weights).name,
        teacher=tuple(Path(teacher).name for teacher in recipe.teachers),
        patient_pattern=None,
    )
    counts = count_labels([example for split in splits.values() for example in split])
    return Training(counts, credits, msgspec.to_builtins(public_recipe), best_epoch)


def _record_results(
    bundle: ClassifierBundle,
    splits: dict[str, list[Example]],
    recipe: Recipe,
    reporter: ProgressReporter,
) -> None:
    classifier = Classifier(bundle)
    results = {
        split: scores
        for split in ("validation", "test")
        if (scores := _score_readable_examples(classifier, splits[split]))
    }
    write_json(bundle.directory / CARD_FILE, replace(bundle.card, results=results))
    initial_scores = None
    if recipe.start_from:
        with suppress(InputError):  # a resumed run does not require `start_from` to exist
            start = load_classifier_bundle(recipe.start_from)
            initial_scores = _score_starting_model(Classifier(start), splits["validation"])
    result = ValidationResult(results["validation"]["all"], initial_scores)
    reporter.record_result(result)
    level = logging.WARNING if result.is_worse else logging.INFO
    log.log(level, "wrote %s. %s", bundle.directory, result.format_summary())


def _score_readable_examples(classifier: Classifier, examples: list[Example]) -> dict[str, Scores]:
    results = analyze_examples(classifier, examples)
    pairs = list(zip(match_examples(results, examples), results, strict=True))
    errors = {e.path: result.message for e, result in pairs if result.status == Status.ERROR}
    for path, error in errors.items():
        log.warning("skipped %s: %s", path, error)
    readable = [example for example in examples if example.path not in errors]
    results = [result for example, result in pairs if example.path not in errors]
    return score_by_source(readable, results, classifier.card.labels) if readable else {}


def _score_starting_model(classifier: Classifier, examples: list[Example]) -> Scores | None:
    """A label that the model lacks gets probability 0. Returns None if it lacks all of them."""
    targets = [example.label for example in examples]
    model_labels = classifier.card.labels
    if set(targets).isdisjoint(model_labels.names):
        return None
    labels = model_labels.restrict_to([*model_labels.names, *targets])
    padding = (0.0,) * (len(labels.names) - len(model_labels.names))
    results = AnalysisService(classifier).analyze_files(example.path for example in examples)
    predictions = [
        prediction and replace(prediction, probabilities=prediction.probabilities + padding)
        for prediction in (result.prediction for result in results)
    ]
    return ScoredPredictions.from_predictions(targets, predictions, labels).compute_scores()
