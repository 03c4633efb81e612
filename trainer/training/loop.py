"""The training loop. An interrupted run resumes from its last epoch to the same result."""

import logging
import math
from copy import deepcopy
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object
from torch import Tensor

from octviewer.core.errors import InputError
from octviewer.networks.base import Network
from trainer.data.cache import BScanCache
from trainer.data.dataset import Batch, BScanDataset, get_accepted_labels, upload_array
from trainer.data.manifest import Example
from trainer.progress import ProgressReporter
from trainer.recipe import Recipe
from trainer.training.calibration import fit_temperature
from trainer.training.distillation import TeacherEnsemble
from trainer.training.export import write_checkpoint
from trainer.training.hardware import keep_depthwise_in_float32
from trainer.training.initialization import interpolate_with_initial_weights, set_trainable_modules
from trainer.training.losses import compute_loss_terms, focal_loss, sum_loss_terms

CHECKPOINT_FORMAT_VERSION = 2
_GPU_REPORT_INTERVAL_STEPS = 20

log = logging.getLogger(__name__)


def compute_learning_rate(recipe: Recipe, epochs_done: float) -> float:
    """Linear warm-up, then cosine decay to the final rate: once, or after each restart."""
    warmup = min(recipe.warmup_epochs, recipe.epochs / 2)
    if epochs_done < warmup:
        return recipe.learning_rate * epochs_done / warmup
    phase = (epochs_done - warmup) / (recipe.epochs - warmup)
    if recipe.restart_epochs:
        phase = (epochs_done - warmup) / recipe.restart_epochs % 1
    decay = (1 + math.cos(math.pi * phase)) / 2
    return recipe.final_learning_rate + decay * (recipe.learning_rate - recipe.final_learning_rate)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint, and migrate it to `CHECKPOINT_FORMAT_VERSION`."""
    state: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    version = state["format_version"]
    if version > CHECKPOINT_FORMAT_VERSION:
        raise InputError(f"{path} has checkpoint format {version}, which needs a newer octviewer")
    if version == 1:
        state["optimizer"] = state.pop("optimiser")
        for group in state["optimizer"]["param_groups"]:  # release 0.2 did not use fused AdamW
            group.update(fused=True, foreach=None)
    return state | {"format_version": CHECKPOINT_FORMAT_VERSION}


class Trainer:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        cache: BScanCache,
        accelerator: Accelerator,
        reporter: ProgressReporter,
    ) -> None:
        self.recipe = recipe
        self.cache = cache
        self.accelerator = accelerator
        self.reporter = reporter
        self.teachers = TeacherEnsemble(recipe).to(accelerator.device)
        self.network = network.to(memory_format=torch.channels_last)
        self.average = deepcopy(network).to(accelerator.device).eval()
        self.candidate = deepcopy(self.average)
        """The network as it would be saved: `average`, after `recipe.keep_start` is applied."""
        if accelerator.device.type == "cpu":
            keep_depthwise_in_float32(network)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in network.parameters() if p.ndim > 1]},
            {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self.model, self.optimizer = accelerator.prepare(self.network, optimizer)
        self.history: list[dict[str, float]] = []
        self._best_average: dict[str, Tensor] = {}

    @property
    def best_epoch(self) -> int:
        """The 1-based epoch with the lowest validation loss, or 0 before the first."""
        losses = [metrics["validation_loss"] for metrics in self.history]
        return losses.index(min(losses)) + 1 if losses else 0

    def fit(self, train: list[Example], validation: list[Example], checkpoint: Path) -> None:
        """Resume from `checkpoint` if it exists. Afterwards `candidate` is the best epoch's."""
        if checkpoint.exists():
            self._restore_state(load_checkpoint(checkpoint))
        recipe = self.recipe
        self.reporter.record_history(self.history)
        dataset = BScanDataset(train, self.cache, recipe, self.reporter)
        for epoch in range(len(self.history), recipe.epochs):
            if epoch - self.best_epoch >= recipe.patience:
                break
            try:
                metrics = {"epoch": epoch + 1} | self._train_epoch(dataset, epoch)
            except torch.OutOfMemoryError as error:
                raise InputError("the GPU ran out of memory: lower batch_size") from error
            # Batch-norm statistics differ between processes, and only the first's are saved.
            broadcast([*self.network.buffers(), *self.average.buffers()])
            self._load_candidate(self.average.state_dict())
            self.history.append(metrics | self._validate(validation))
            if self.best_epoch == epoch + 1:
                self._best_average = deepcopy(self.average.state_dict())
            if self.accelerator.is_main_process:
                self._save_checkpoint(checkpoint)
                self.reporter.record_history(self.history)
                log.info(", ".join(f"{key} {value:.4g}" for key, value in self.history[-1].items()))
        self._load_candidate(self._best_average)

    @torch.no_grad()
    def predict(self, examples: list[Example]) -> list[Tensor]:
        """Return the logits of `candidate`, the label indices, and the OCT scores or zeros."""
        preprocessing = self.recipe.preprocessing
        batches = list(batched(examples, self.recipe.batch_size))
        parts = []
        with self.accelerator.split_between_processes(batches) as shard:
            for batch in self.reporter.track(shard, "Validating"):
                images = np.stack([preprocessing.sample_input(*self.cache.read(e)) for e in batch])
                inputs = preprocessing.normalize(images)
                outputs = self.candidate(upload_array(inputs, np.float32, self.accelerator.device))
                domain = outputs.domain_logit
                scores = (
                    outputs.logits.new_zeros(len(batch)) if domain is None else domain.sigmoid()
                )
                parts.append(torch.column_stack([outputs.logits, scores]))
        table = torch.cat(gather_object([part.cpu() for part in parts]))
        targets = torch.tensor([self.recipe.labels.names.index(e.label) for e in examples])
        return [table[:, :-1], targets, table[:, -1]]

    def _train_epoch(self, dataset: BScanDataset, epoch: int) -> dict[str, float]:
        recipe = self.recipe
        accelerator = self.accelerator
        torch.manual_seed((recipe.seed * 10_000 + epoch) * 1000 + accelerator.process_index)
        self.model.train()
        set_trainable_modules(self.network, recipe, epoch)

        # The processes split each batch, so `batch_size` is independent of their count.
        process_count = accelerator.num_processes
        shard_size = max(min(recipe.batch_size, dataset.epoch_size) // process_count, 2)
        step_count = max(dataset.epoch_size // (shard_size * process_count), 1)
        samples = dataset.draw_epoch(epoch)[accelerator.process_index :: process_count]
        averages, weights = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, self.network)
        )
        # Reading a loss waits for the device, so a GPU reports only at intervals.
        interval = 1 if accelerator.device.type == "cpu" else _GPU_REPORT_INTERVAL_STEPS
        statistics = []
        title = f"Epoch {epoch + 1} of {recipe.epochs}"
        for step in self.reporter.track(range(step_count), title):
            for group in self.optimizer.param_groups:
                group["lr"] = compute_learning_rate(recipe, epoch + (step + 0.5) / step_count)
            shard = samples[step * shard_size : (step + 1) * shard_size]
            statistics.append(self._train_step(dataset.build_batch(shard, accelerator.device)))
            # The averaging window starts short, so that the initial weights decay quickly.
            window = min(recipe.averaging_epochs * step_count, (epoch * step_count + step) / 6)
            torch._foreach_lerp_(averages, weights, 1 / max(window, 1))
            if (step_count - 1 - step) % interval == 0:
                loss = _compute_means(statistics[-interval:], accelerator)[0]
                if not math.isfinite(loss):
                    message = f"the loss became NaN in epoch {epoch + 1}: lower learning_rate"
                    raise InputError(message)
                self.reporter.record_step(epoch + (step + 1) / step_count, loss)
        loss, correct_count, labeled_count = _compute_means(statistics, accelerator)
        return {"train_loss": loss, "train_accuracy": correct_count / (labeled_count or 1)}

    def _train_step(self, batch: Batch) -> Tensor:
        """Return the loss, the number of correct predictions and the number of labeled samples."""
        recipe = self.recipe
        with self.accelerator.autocast():
            teacher_logits = self.teachers(batch.images)
        outputs = self.model(batch.inputs)
        terms = compute_loss_terms(outputs, batch, recipe.loss.gamma, teacher_logits)
        loss = sum_loss_terms(terms, recipe.loss)
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.model.parameters(), recipe.gradient_clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        is_correct = _match_predictions(outputs.logits, batch.accepted) & batch.has_label
        return torch.stack([loss.detach(), is_correct.sum(), batch.has_label.sum()])

    def _load_candidate(self, average: dict[str, Tensor]) -> None:
        self.candidate.load_state_dict(interpolate_with_initial_weights(average, self.recipe))

    def _validate(self, examples: list[Example]) -> dict[str, float]:
        """Labels have equal weight, and the loss is computed after temperature scaling."""
        logits, targets, _ = self.predict(examples)
        if not logits.isfinite().all():
            raise InputError("the validation loss became NaN: lower learning_rate")
        matches = torch.from_numpy(self.recipe.labels.get_match_matrix())[targets]
        accepted = torch.from_numpy(get_accepted_labels(examples, self.recipe))
        weights = 1 / targets.bincount()[targets] / len(targets.unique())
        temperature = fit_temperature(logits.numpy(), matches.numpy())
        losses = focal_loss(logits / temperature, accepted, gamma=0)
        return {
            "validation_loss": (weights * losses).sum().item(),
            "balanced_accuracy": (weights * _match_predictions(logits, matches)).sum().item(),
        }

    def _save_checkpoint(self, path: Path) -> None:
        scaler = self.accelerator.scaler
        state = {
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "data": self.cache.fingerprint,
            "history": self.history,
            "weights": self.network.state_dict(),
            "average": self.average.state_dict(),
            "best_weights": self._best_average,
            "optimizer": self.optimizer.state_dict(),
            "scaler": scaler.state_dict() if scaler else None,
        }
        write_checkpoint(path, state)

    def _restore_state(self, state: dict[str, Any]) -> None:
        if state["data"] != self.cache.fingerprint:
            raise InputError("the data has changed since this run started: start a new run")
        self.history = state["history"]
        self._best_average = state["best_weights"]
        self.network.load_state_dict(state["weights"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])


def _match_predictions(logits: Tensor, accepted: Tensor) -> Tensor:
    return accepted.gather(1, logits.argmax(1, keepdim=True))[:, 0]


def _compute_means(statistics: list[Tensor], accelerator: Accelerator) -> list[float]:
    """Average over steps and processes. This waits for the device."""
    return list(accelerator.reduce(torch.stack(statistics).mean(0), "mean").tolist())
