"""A segmentation training run, from data directory to bundle."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from octviewer.core.errors import InputError
from octviewer.networks.segmentation import SegmentationNetwork
from octviewer.segmentation.bundle import (
    SegmentationBundle,
    SegmentationCard,
    load_segmentation_bundle,
)
from octviewer.segmentation.classes import SegmentationClass
from trainer.progress import FINISHED_STAGE, ProgressReporter, SegmentationResult
from trainer.run_directory import CHECKPOINT_FILENAME, open_run_directory
from trainer.segmentation.dataset import Sample, load_samples
from trainer.segmentation.loop import SegmentationTrainer
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.simulation import simulate_sample
from trainer.segmentation.sources import Source
from trainer.segmentation.splits import load_initial_bundle, split_sources, summarize_sources
from trainer.segmentation.validation import score_bundle, validate_network
from trainer.training.export import write_bundle, write_checkpoint

CHECKPOINT_FORMAT_VERSION = 1
SIMULATED_VALIDATION_COUNT = 24

log = logging.getLogger(__name__)


def train_segmentation(
    data: Path, recipe: SegmentationRecipe, run_directory: Path, *, resume: bool = False
) -> None:
    """Write a bundle to `run_directory/model`. No B-scan of a test split is decoded."""
    sources = split_sources(data, recipe)
    checkpoint_path = run_directory / CHECKPOINT_FILENAME
    teacher = load_segmentation_bundle(recipe.teacher) if recipe.teacher else None
    initial = None if checkpoint_path.exists() else load_initial_bundle(recipe)
    reporter = ProgressReporter(run_directory, recipe.epochs)
    with open_run_directory(run_directory, data, recipe, reporter, resume=resume):
        report = summarize_sources(sources)
        for split in ("train", "validation"):
            counts = ", ".join(f"{count} {name}" for name, count in report.counts[split].items())
            log.info("%s scans: %s", split, counts or "none")
        for warning in report.problems:
            log.warning(warning)
        network = _create_network(recipe, initial, is_resumed=checkpoint_path.exists())
        try:
            weights = _fit_network(network, teacher, sources, recipe, checkpoint_path, reporter)
        except torch.OutOfMemoryError as error:
            raise InputError(
                "the GPU ran out of memory: lower simulation_pool_size or the counts per batch"
            ) from error
        reporter.set_stage("Writing the model")
        bundle = SegmentationBundle(run_directory / "model", _build_card(recipe, sources))
        write_bundle(bundle, weights)
        _record_result(bundle, sources, recipe, reporter)
        reporter.set_stage(FINISHED_STAGE)


def _create_network(
    recipe: SegmentationRecipe, initial: SegmentationBundle | None, *, is_resumed: bool
) -> nn.Module:
    if initial:
        return initial.load_module().network
    torch.manual_seed(recipe.seed)
    try:
        return SegmentationNetwork(
            len(SegmentationClass), recipe.widths, recipe.backbone, pretrained=not is_resumed
        )
    except RuntimeError as error:  # raised by timm
        raise InputError(f"cannot use the backbone {recipe.backbone}: {error}") from error


def _fit_network(
    network: nn.Module,
    teacher: SegmentationBundle | None,
    sources: list[Source],
    recipe: SegmentationRecipe,
    checkpoint_path: Path,
    reporter: ProgressReporter,
) -> dict[str, torch.Tensor]:
    """Resume from `checkpoint_path` if it exists. Returns the final moving average."""
    samples = load_samples(sources, "train", recipe, reporter)
    has_masks = any(sample.has_mask for sample in samples)
    if not samples or not (has_masks or recipe.simulated_per_batch):
        raise InputError("no readable training scans")
    fingerprint = _hash_samples(samples)
    checkpoint = _read_checkpoint(checkpoint_path, fingerprint) if checkpoint_path.exists() else {}
    history = checkpoint.get("history", [])
    reporter.record_history(history)
    mask_sets = [source for source in sources if source.has_masks]
    seeds = reporter.track(range(SIMULATED_VALIDATION_COUNT), "Simulating")
    validation_sets = {
        "validation": load_samples(mask_sets, "validation", recipe, reporter),
        "simulated": [Sample("simulated", *simulate_sample(seed)) for seed in seeds],
    }
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    log.info("training on %s", device.type)
    teacher_network = teacher.load_module().network.to(device) if teacher else None
    reporter.set_stage("Preparing")
    trainer = SegmentationTrainer(
        network.to(device), samples, recipe, teacher=teacher_network, state=checkpoint
    )
    for epoch in range(len(history) + 1, recipe.epochs + 1):
        loss = trainer.train_epoch(epoch, reporter)
        metrics = {"epoch": epoch, "step": trainer.step, "train_loss": loss}
        for prefix, members in validation_sets.items():
            metrics |= validate_network(trainer.average, members, prefix, recipe.dice_weight)
        history.append(metrics)
        header = {"format_version": CHECKPOINT_FORMAT_VERSION, "data": fingerprint}
        write_checkpoint(checkpoint_path, header | {"history": history} | trainer.get_state())
        reporter.record_history(history)
        log.info(", ".join(f"{key} {value:.5g}" for key, value in metrics.items()))
    return trainer.average.state_dict()


def _hash_samples(samples: list[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(sample.image.tobytes())
        digest.update(np.int16(sample.target).tobytes())
    return digest.hexdigest()


def _read_checkpoint(path: Path, fingerprint: str) -> dict[str, Any]:
    checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    if (version := checkpoint["format_version"]) > CHECKPOINT_FORMAT_VERSION:
        raise InputError(f"{path} has checkpoint format {version}, which needs a newer octviewer")
    if checkpoint["data"] != fingerprint:
        raise InputError("the data has changed since this run started: start a new run")
    return checkpoint


def _build_card(recipe: SegmentationRecipe, sources: list[Source]) -> SegmentationCard:
    """Paths keep only their last component: cards are shared, and paths can identify people."""
    used = {e.source for source in sources for e in source.examples if e.split == "train"}
    credits = {name: text for name, text in recipe.credits.items() if name in used}
    for ancestor in filter(None, (recipe.start_from, recipe.teacher)):
        with suppress(InputError):  # a resumed run does not require `start_from` to exist
            credits = load_segmentation_bundle(ancestor).card.credits | credits
    public_recipe = replace(
        recipe,
        start_from=recipe.start_from and Path(recipe.start_from).name,
        teacher=recipe.teacher and Path(recipe.teacher).name,
    )
    return SegmentationCard(
        name=recipe.name,
        widths=recipe.widths,
        backbone=recipe.backbone,
        thresholds=recipe.thresholds,
        credits=credits,
        recipe=msgspec.to_builtins(public_recipe),
    )


def _record_result(
    bundle: SegmentationBundle,
    sources: list[Source],
    recipe: SegmentationRecipe,
    reporter: ProgressReporter,
) -> None:
    initial_dice = None
    with suppress(InputError):  # a resumed run does not require `start_from` to exist
        if initial := load_initial_bundle(recipe):
            initial_dice = score_bundle(initial, sources, reporter)
    result = SegmentationResult(score_bundle(bundle, sources, reporter), initial_dice or None)
    reporter.record_result(result)
    level = logging.WARNING if result.is_worse else logging.INFO
    log.log(level, "wrote %s. %s", bundle.directory, result.format_summary())
