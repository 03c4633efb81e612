"""A run's progress, on the terminal and in a file that the window polls. Imports no torch."""

import math
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import fmean
from typing import Literal

import msgspec
from tqdm import tqdm

from octviewer.classification.card import Scores
from octviewer.core.files import atomic_path

PROGRESS_FILENAME = "progress.json"
FINISHED_STAGE = "Finished"
_WRITE_INTERVAL_S = 1
_LOSS_INTERVAL_EPOCHS = 0.05


class ValidationResult(msgspec.Struct, frozen=True):
    """Scores of bundles as `analyze` runs them, on the same validation B-scans."""

    saved: Scores
    initial: Scores | None = None
    """Of `start_from`, if it shares a label with the data. A label that it lacks is an error."""

    @property
    def is_worse(self) -> bool:
        initial = self.initial
        return initial is not None and self.saved.balanced_accuracy < initial.balanced_accuracy

    def format_score(self) -> str:
        return f"{self.saved.balanced_accuracy:.1%}"

    def format_summary(self) -> str:
        saved = self.saved
        text = (
            f"{saved.balanced_accuracy:.1%} balanced accuracy on {saved.scans:,} validation scans"
        )
        if self.initial is None:
            return f"The saved model has {text}."
        comparison = "WORSE than" if self.is_worse else "higher than"
        if math.isclose(saved.balanced_accuracy, self.initial.balanced_accuracy):
            comparison = "the same as"
        return (
            f"The saved model has {text}, {comparison} the starting model's "
            f"{self.initial.balanced_accuracy:.1%}. This covers only {', '.join(saved.recall)}."
        )


class SegmentationResult(msgspec.Struct, frozen=True):
    """The pooled Dice of each mask class, on the same validation B-scans."""

    saved: dict[str, float]
    """Empty without validation masks."""
    initial: dict[str, float] | None = None
    """Of `start_from`."""

    @property
    def is_worse(self) -> bool:
        return bool(self.initial and fmean(self.saved.values()) < fmean(self.initial.values()))

    def format_score(self) -> str:
        return f"Dice {fmean(self.saved.values()):.3f}" if self.saved else ""

    def format_summary(self) -> str:
        if not self.saved:
            return "The saved model was not scored, since there are no validation masks."
        text = f"The saved model has a mean {self.format_score()} on the validation masks"
        if not self.initial:
            return f"{text}."
        comparison = "WORSE than" if self.is_worse else "against"
        return f"{text}, {comparison} the starting model's {fmean(self.initial.values()):.3f}."


class Progress(msgspec.Struct):
    format_version: Literal[1] = 1
    stage: str = "Starting"
    stage_done: float = 0
    """From 0 to 1, for a stage that counts its items."""
    epochs: int = 0
    epochs_done: float = 0
    seconds_left: float | None = None
    """Assumes no early stopping."""
    history: list[dict[str, float]] = []
    """The metrics of each finished epoch."""
    batches: list[tuple[float, float]] = []
    """For the current epoch: `epochs_done`, and the mean training loss since the last entry."""
    result: ValidationResult | None = None
    """Set once a classifier is saved."""
    segmentation_result: SegmentationResult | None = None

    @property
    def final_result(self) -> ValidationResult | SegmentationResult | None:
        return self.result or self.segmentation_result


def read_progress(run_directory: Path) -> Progress:
    try:
        return msgspec.json.decode((run_directory / PROGRESS_FILENAME).read_bytes(), type=Progress)
    except (OSError, msgspec.DecodeError):  # not written yet, or truncated by a power failure
        return Progress()


class ProgressReporter:
    """Silent without `run_directory` and `bars`, as needed in secondary processes."""

    def __init__(self, run_directory: Path | None, epochs: int = 0, *, bars: bool = False) -> None:
        self._run_directory = run_directory
        self._show_bars = bars or run_directory is not None
        self._progress = read_progress(run_directory) if run_directory else Progress()
        self._progress.epochs = epochs
        self._progress.seconds_left = None
        self._progress.result = self._progress.segmentation_result = None
        self._last_write_time = 0.0
        self._first_step: tuple[float, float] | None = None
        self._losses: list[float] = []

    def set_stage(self, stage: str) -> None:
        self._progress.stage = stage
        self._progress.stage_done = 0
        self._progress.seconds_left = None
        self._write()

    def track[Item](self, items: Collection[Item], stage: str) -> Iterator[Item]:
        bar = tqdm(items, stage, leave=False, disable=None if self._show_bars else True)
        for index, item in enumerate(bar):
            if time.monotonic() > self._last_write_time + _WRITE_INTERVAL_S:
                self._progress.stage_done = index / len(items)
                self._progress.stage = f"{stage} · {self._progress.stage_done:.0%}"
                self._write()
            yield item

    def record_step(self, epochs_done: float, loss: float) -> None:
        """The time estimate excludes the first step, which includes warm-up."""
        progress = self._progress
        now = time.monotonic()
        self._first_step = self._first_step or (now, epochs_done)
        start_time, start_epoch = self._first_step
        if epochs_done > start_epoch:
            seconds_per_epoch = (now - start_time) / (epochs_done - start_epoch)
            progress.seconds_left = seconds_per_epoch * (progress.epochs - epochs_done)
        progress.epochs_done = epochs_done
        self._losses.append(loss)
        last_entry = progress.batches[-1][0] if progress.batches else len(progress.history)
        if epochs_done >= last_entry + _LOSS_INTERVAL_EPOCHS:
            progress.batches.append((epochs_done, sum(self._losses) / len(self._losses)))
            self._losses.clear()

    def record_history(self, history: list[dict[str, float]]) -> None:
        self._progress.history = history
        self._progress.epochs_done = len(history)
        self._progress.batches = []
        self._write()

    def record_result(self, result: ValidationResult | SegmentationResult) -> None:
        if isinstance(result, SegmentationResult):
            self._progress.segmentation_result = result
        else:
            self._progress.result = result
        self._write()

    def _write(self) -> None:
        self._last_write_time = time.monotonic()
        if self._run_directory:
            with atomic_path(self._run_directory / PROGRESS_FILENAME) as temporary:
                temporary.write_bytes(msgspec.json.encode(self._progress))
