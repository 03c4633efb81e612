"""The sources of a training batch. Their B-scans stay on the training device."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from octviewer.core.arrays import UInt8Array
from octviewer.segmentation.preprocessing import INPUT_SHAPE
from trainer.segmentation.dataset import Sample
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.simulation import simulate_sample
from trainer.segmentation.targets import Target


def stack_samples(samples: Sequence[Sample], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return images and targets as batch × 1 × rows × columns. Either all have masks, or none."""
    images = np.stack([sample.image for sample in samples])
    targets = np.stack([np.atleast_2d(np.int16(sample.target)) for sample in samples])
    image_batch = torch.from_numpy(images).to(device)[:, None]
    return image_batch, torch.from_numpy(targets).to(device)[:, None].expand(image_batch.shape)


class RealSampler:
    """Draws each group in proportion to the square root of its size."""

    def __init__(self, samples: Sequence[Sample], device: torch.device) -> None:
        self._images, self._targets = stack_samples(samples, device)
        sizes = Counter(sample.group for sample in samples)
        weights = torch.tensor([sizes[sample.group] ** -0.5 for sample in samples], device=device)
        self._cumulative = weights.cumsum(0) / weights.sum()

    def draw_batch(self, count: int) -> tuple[Tensor, Tensor]:
        quantiles = torch.rand(count, device=self._cumulative.device)
        indices = torch.searchsorted(self._cumulative[:-1], quantiles)
        return self._images[indices], self._targets[indices]


class _SimulatedDataset(Dataset[tuple[UInt8Array, Target]]):
    def __init__(self, seed: int) -> None:
        self._first_seed = (seed + 1) << 32  # lower seeds are left for validation

    def __getitem__(self, index: int) -> tuple[UInt8Array, Target]:
        return simulate_sample(self._first_seed + index)


def _initialize_worker(_worker_id: int) -> None:
    cv2.setNumThreads(0)


class SimulatedSampler:
    """Draws from a ring buffer that worker processes refresh, since simulation is slower."""

    def __init__(
        self, recipe: SegmentationRecipe, device: torch.device, worker_count: int, step: int = 0
    ) -> None:
        """The buffer starts as it was after `step` steps, by simulating its B-scans again."""
        per_step = recipe.simulated_per_step
        slot_count = max(min(recipe.simulation_pool_size // per_step, recipe.steps), 1)
        self._step_count = max(step - slot_count, 0)
        loader = DataLoader(
            _SimulatedDataset(recipe.seed),
            per_step,
            sampler=range(self._step_count * per_step, recipe.steps * per_step),
            num_workers=worker_count,
            pin_memory=device.type == "cuda",
            worker_init_fn=_initialize_worker,
        )
        self._incoming_batches = iter(loader)
        shape = slot_count, per_step, *INPUT_SHAPE
        self._images = torch.empty(shape, dtype=torch.uint8, device=device)
        self._targets = torch.empty(shape, dtype=torch.int16, device=device)
        while self._step_count < step:
            self._refresh_slot()

    def draw_batch(self, count: int) -> tuple[Tensor, Tensor]:
        self._refresh_slot()
        images, targets = (
            pool[: self._step_count].flatten(0, 1) for pool in (self._images, self._targets)
        )
        indices = torch.randint(len(images), (count,), device=images.device)
        return images[indices, None], targets[indices, None]

    def _refresh_slot(self) -> None:
        slot = self._step_count % len(self._images)
        for pool, incoming in zip(
            (self._images, self._targets), next(self._incoming_batches), strict=True
        ):
            pool[slot].copy_(incoming, non_blocking=True)
        self._step_count += 1
