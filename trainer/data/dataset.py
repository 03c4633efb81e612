"""Training and validation batches. The host only gathers pixels; the device augments them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from octviewer.core.parallel import parallel_map
from octviewer.networks.settings import INPUT_FAULTS
from trainer.data.augmentation import degrade_images, sample_views
from trainer.data.cache import BScanCache
from trainer.data.manifest import Example
from trainer.data.samples import (
    MASK_STRIDE,
    Sample,
    generate_faulty_sample,
    generate_ood_sample,
    generate_simulated_sample,
    list_simulated_labels,
    shrink_mask,
)
from trainer.data.targets import compute_quality_targets, estimate_fluid_mask
from trainer.progress import ProgressReporter
from trainer.recipe import Recipe

_POOL_EPOCHS = 3
"""A pool of synthetic samples holds as many as this many epochs draw."""
_MAX_POOL_SIZE = 3000


class Batch(NamedTuple):
    inputs: Tensor
    """Normalized for the network."""
    images: Tensor
    """From 0 to 1, for the physics targets."""
    accepted: Tensor
    """Batch × labels: the predictions that are correct. All true where `has_label` is false."""
    has_label: Tensor
    is_oct: Tensor
    is_healthy: Tensor
    is_simulated: Tensor
    quality: Tensor
    masks: Tensor
    """`Sample.mask` from 0 to 1 with the geometry of `images`, or zeros."""
    findings: Tensor
    """Batch × `network.findings`: 0, 1, or NaN if unknown."""
    input_faults: Tensor
    """Batch × `INPUT_FAULTS`: 0 or 1."""


class BScanDataset:
    """A training split. An epoch's samples depend only on the recipe's seed and the epoch."""

    def __init__(
        self,
        examples: list[Example],
        cache: BScanCache,
        recipe: Recipe,
        reporter: ProgressReporter,
    ) -> None:
        self.recipe = recipe
        self.samples = [_load_sample(example, cache, recipe) for example in examples]
        strata = [(example.label, example.scanner) for example in examples]
        stratum_sizes = Counter(strata)
        weights = np.array([stratum_sizes[stratum] for stratum in strata], float) ** -recipe.balance
        self.epoch_size = len(examples)
        pools = generate_pools(tuple(self.samples), recipe, reporter)
        real_fraction = 1 - sum(fraction for fraction, _ in pools)
        self._weights = real_fraction * weights / weights.sum()
        for fraction, pool in pools:
            self.samples += pool
            self._weights = np.append(self._weights, np.full(len(pool), fraction / len(pool)))
        findings = recipe.network.findings
        self._labels_with_findings = {s.label for s in self.samples if s.finding in findings}

    def draw_epoch(self, epoch: int) -> list[Sample]:
        """Systematic sampling: each sample's count is within 1 of its expected value."""
        rng = np.random.default_rng([self.recipe.seed, epoch])
        order = rng.permutation(len(self.samples))
        positions = (np.arange(self.epoch_size) + rng.random()) / self.epoch_size
        indices = order[np.searchsorted(np.cumsum(self._weights[order])[:-1], positions)]
        return [self.samples[index] for index in rng.permutation(indices)]

    def build_batch(self, samples: Sequence[Sample], device: torch.device) -> Batch:
        """Upload and augment `samples`, with torch's global generator."""
        recipe = self.recipe
        preprocessing = recipe.preprocessing
        upload = partial(upload_array, device=device)
        empty_mask = np.zeros([side // MASK_STRIDE for side in preprocessing.shape], np.uint8)
        masks = upload([empty_mask if s.mask is None else s.mask for s in samples], np.uint8)
        is_healthy = upload([s.label == recipe.labels.healthy for s in samples], bool)
        images = upload([s.image for s in samples], np.uint8)[:, None].float()
        images = degrade_images(images, recipe.augmentation)
        views, masks = sample_views(
            images,
            masks[:, None] / 255,
            upload([(*s.roi.top, s.roi.height) for s in samples], np.float32),
            is_healthy,
            preprocessing.shape,
            recipe.augmentation,
        )
        views = views / 255
        faults = [[s.input_fault == fault for fault in INPUT_FAULTS] for s in samples]
        return Batch(
            inputs=(views - preprocessing.mean) / preprocessing.std,
            images=views,
            accepted=upload(get_accepted_labels(samples, recipe), bool),
            has_label=upload([bool(s.label) for s in samples], bool),
            is_oct=upload([s.is_oct for s in samples], bool),
            is_healthy=is_healthy,
            is_simulated=upload([s.is_simulated for s in samples], bool),
            quality=(
                compute_quality_targets(images)
                if recipe.loss.quality
                else views.new_zeros(len(views))
            ),
            masks=masks,
            findings=upload([self._encode_finding(s) for s in samples], np.float32),
            input_faults=upload(faults, np.float32),
        )

    def _encode_finding(self, sample: Sample) -> list[float]:
        is_unknown = not sample.finding and sample.label in self._labels_with_findings
        names = self.recipe.network.findings
        return [math.nan if is_unknown else sample.finding == name for name in names]


def generate_pools(
    real: Sequence[Sample], recipe: Recipe, reporter: ProgressReporter
) -> list[tuple[float, list[Sample]]]:
    """Return each kind of synthetic sample that `recipe` uses, with its fraction of an epoch."""
    settings = recipe.augmentation
    simulated_fraction = settings.simulated if len(list_simulated_labels(recipe)) > 1 else 0
    generators: list[tuple[float, Callable[[Generator], Sample]]] = [
        (settings.impostors, partial(generate_ood_sample, real, recipe)),
        (settings.input_faults, partial(generate_faulty_sample, real, recipe)),
        (simulated_fraction, partial(generate_simulated_sample, recipe)),
    ]
    pools = []
    for kind, (fraction, generate) in enumerate(generators):
        size = min(math.ceil(_POOL_EPOCHS * fraction * len(real)), _MAX_POOL_SIZE)
        rngs = np.random.default_rng([recipe.seed, kind]).spawn(size)
        tracked = reporter.track(rngs, "Generating synthetic images")
        if pool := list(parallel_map(generate, tracked, max_workers=8)):
            pools.append((fraction, pool))
    return pools


def get_accepted_labels(items: Sequence[Sample | Example], recipe: Recipe) -> np.ndarray:
    """Items × labels: the hierarchical match, less `loss.excluded_labels`. No label accepts all."""
    names = recipe.labels.names
    matches = recipe.labels.get_match_matrix()
    accepted = np.ones((len(items), len(names)), bool)
    for row, item in zip(accepted, items, strict=True):
        if item.label:
            excluded = set(recipe.loss.excluded_labels.get(item.finding, ())) - {item.label}
            row[:] = matches[names.index(item.label)] & [name not in excluded for name in names]
    return accepted


def upload_array(values: ArrayLike, dtype: DTypeLike, device: torch.device) -> Tensor:
    """A copy from pinned memory does not wait for the kernels that are already queued."""
    tensor = torch.from_numpy(np.asarray(values, dtype))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _load_sample(example: Example, cache: BScanCache, recipe: Recipe) -> Sample:
    sample = Sample(*cache.read(example), example.label, example.finding)
    if example.label not in recipe.loss.fluid_labels:
        return sample
    view = recipe.preprocessing.sample_input(sample.image, sample.roi)
    return replace(sample, mask=shrink_mask(estimate_fluid_mask(view)))
