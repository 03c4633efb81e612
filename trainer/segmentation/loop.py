"""The segmentation training loop: simulated, masked and pseudo-labeled B-scans in each batch."""

import copy
import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from octviewer.core.errors import InputError
from octviewer.core.parallel import get_cpu_count
from octviewer.segmentation.module import normalize_images
from trainer.progress import ProgressReporter
from trainer.segmentation.augmentation import degrade_batch, warp_batch
from trainer.segmentation.dataset import Sample
from trainer.segmentation.losses import add_pseudo_labels, compute_loss
from trainer.segmentation.recipe import SegmentationRecipe
from trainer.segmentation.sampling import RealSampler, SimulatedSampler

_WARMUP_FRACTION = 0.03
_AVERAGE_DECAY = 0.995
_MAX_SIMULATION_WORKERS = 12
_GPU_REPORT_INTERVAL_STEPS = 20


def predict_logits(network: nn.Module, images: Tensor) -> Tensor:
    """Run `network` on gray levels from 0 to 255, in bfloat16 on a GPU that supports it."""
    use_bfloat16 = images.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(images.device.type, torch.bfloat16, enabled=use_bfloat16):
        return network(normalize_images(images.float()))


class SegmentationTrainer:
    """Trains on the device that holds `network`. With `state`, it continues from `get_state`."""

    def __init__(
        self,
        network: nn.Module,
        samples: Sequence[Sample],
        recipe: SegmentationRecipe,
        *,
        teacher: nn.Module | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.recipe = recipe
        self.step: int = state["step"] if state else 0
        self._minutes: float = state["minutes"] if state else 0.0
        self._device = next(network.parameters()).device
        self._network = network.to(memory_format=torch.channels_last).train()
        self.average: nn.Module = copy.deepcopy(network).eval().requires_grad_(False)
        """The exponential moving average of the weights."""
        self._teacher = teacher or self.average
        self._optimizer = _create_optimizer(network, recipe)
        self._samplers = _create_samplers(samples, recipe, self._device, self.step)
        if state:
            network.load_state_dict(state["weights"])
            self.average.load_state_dict(state["average"])
            self._optimizer.load_state_dict(state["optimizer"])
            # After the samplers are created, since a DataLoader draws a seed.
            torch.set_rng_state(state["rng"])
            torch.cuda.set_rng_state_all(state["cuda_rng"][: torch.cuda.device_count()])

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by `recipe.max_minutes`, whichever is further."""
        time_fraction = self._minutes / (self.recipe.max_minutes or math.inf)
        return min(max(self.step / self.recipe.steps, time_fraction), 1)

    def get_state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "minutes": self._minutes,
            "weights": self._network.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state_all(),
        }

    def train_epoch(self, epoch: int, reporter: ProgressReporter) -> float:
        """Train until the end of the 1-based `epoch`, and return its mean loss."""
        epoch_count = self.recipe.epochs
        steps = range(self.step, math.ceil(epoch * self.recipe.steps / epoch_count))
        # Reading a loss waits for the device, so a GPU reports only at intervals.
        interval = 1 if self._device.type == "cpu" else _GPU_REPORT_INTERVAL_STEPS
        start_minutes = time.monotonic() / 60 - self._minutes
        losses = []
        for _ in reporter.track(steps, f"Epoch {epoch} of {epoch_count}"):
            losses.append(self._train_step())
            self._minutes = time.monotonic() / 60 - start_minutes
            if len(losses) % interval == 0:
                reporter.record_step(self.progress * epoch_count, _compute_mean(losses[-interval:]))
            if self.progress >= epoch / epoch_count:
                break
        return _compute_mean(losses)

    def _train_step(self) -> Tensor:
        recipe = self.recipe
        progress = self.progress
        warmup = min((progress + 1 / recipe.steps) / _WARMUP_FRACTION, 1)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * warmup * (0.51 + 0.49 * math.cos(math.pi * progress))
        batches = [sampler.draw_batch(count) for sampler, count in self._samplers]
        images, targets = (torch.cat(parts) for parts in zip(*batches, strict=True))
        images, targets = warp_batch(images.float(), targets)
        first_real = recipe.simulated_per_batch
        if progress >= recipe.pseudo_label_start and first_real < len(images):
            with torch.no_grad():
                logits = predict_logits(self._teacher, images[first_real:])
            threshold = recipe.pseudo_label_threshold
            targets[first_real:] = add_pseudo_labels(logits, targets[first_real:], threshold)
        logits = predict_logits(self._network, degrade_batch(images))
        loss = compute_loss(logits, targets, recipe.dice_weight)
        self._optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1)
        self._optimizer.step()
        self.step += 1
        decay = min(_AVERAGE_DECAY, self.step / (self.step + 9))
        _update_average(self.average, self._network, decay)
        return loss.detach()


def _compute_mean(losses: list[Tensor]) -> float:
    if not math.isfinite(mean := float(torch.stack(losses).mean())):
        raise InputError("the loss became NaN: lower learning_rate")
    return mean


def _create_optimizer(network: nn.Module, recipe: SegmentationRecipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        is_backbone = name.startswith("backbone.")
        peak_lr = recipe.backbone_learning_rate if is_backbone else recipe.learning_rate
        weight_decay = recipe.weight_decay if parameter.ndim > 1 else 0
        groups.setdefault((peak_lr, weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
            for (peak_lr, weight_decay), parameters in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )


def _create_samplers(
    samples: Sequence[Sample], recipe: SegmentationRecipe, device: torch.device, step: int
) -> list[tuple[RealSampler | SimulatedSampler, int]]:
    """Return each source with its count in a batch, the simulated one first."""
    samplers: list[tuple[RealSampler | SimulatedSampler, int]] = []
    if recipe.simulated_per_batch:
        # On a CPU, worker processes would compete with the network for the cores.
        max_workers = 0 if device.type == "cpu" else _MAX_SIMULATION_WORKERS
        sampler = SimulatedSampler(recipe, device, min(get_cpu_count() - 1, max_workers), step)
        samplers.append((sampler, recipe.simulated_per_batch))
    masked = [sample for sample in samples if sample.has_mask]
    unmasked = [sample for sample in samples if not sample.has_mask]
    for members, count in (
        (masked, recipe.masked_per_batch),
        (unmasked, recipe.unmasked_per_batch),
    ):
        if members and count:
            samplers.append((RealSampler(members, device), count))
    return samplers


@torch.no_grad()
def _update_average(average: nn.Module, network: nn.Module, decay: float) -> None:
    averaged, current = (
        [value for value in (*module.parameters(), *module.buffers()) if value.is_floating_point()]
        for module in (average, network)
    )
    torch.optim.swa_utils.get_ema_multi_avg_fn(decay)(averaged, current, 0)
