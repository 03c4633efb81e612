"""Confidence intervals from a cluster bootstrap that resamples patients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from trainer.evaluation.metrics import Estimate
from trainer.scoring import compute_mean, nan_to_none

RESAMPLE_COUNT = 2000
_TAIL_PROBABILITY = 0.025
_MAX_WEIGHT_COUNT = 250_000
"""Resamples times B-scans in one block, which bounds the memory."""
type Statistic[Key] = Callable[[np.ndarray], Mapping[Key, np.ndarray]]
"""Maps `weights`, as in `trainer.scoring`, to metrics."""


def compute_estimate(
    values: np.ndarray, patient_count: float | None = None, minimum: float = 0
) -> Estimate:
    """The percentile interval. `values` is the point estimate, followed by its resamples.

    Resampling cannot produce an outcome that was not observed, so 10 correct of 10 would get the
    interval [1, 1]. For a metric in [`minimum`, 1] that averages over `patient_count` patients,
    each limit therefore includes one more patient at the extreme on its side, with the weight
    Beta(1, `patient_count`). This gives n of n the Clopper–Pearson interval.
    """
    resamples = values[1:]
    resamples = resamples[np.isfinite(resamples)]
    if not len(resamples):
        return Estimate(nan_to_none(values[0]))
    lower = upper = resamples
    if patient_count:
        # The resamples are in random order, so evenly spaced quantiles serve as independent draws.
        observed_weights = np.linspace(0, 1, len(resamples)) ** (1 / patient_count)
        lower = minimum + (resamples - minimum) * observed_weights
        upper = 1 - (1 - resamples) * observed_weights
    low = float(np.quantile(lower, _TAIL_PROBABILITY))
    high = float(np.quantile(upper, 1 - _TAIL_PROBABILITY))
    return Estimate(nan_to_none(values[0]), low, high)


@dataclass(frozen=True, eq=False)
class PatientBootstrap:
    patients: np.ndarray
    """The patient id of each B-scan."""
    seed: int

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.patients[rows], self.seed)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    def resample[Key](self, statistic: Statistic[Key]) -> dict[Key, np.ndarray]:
        """Each point estimate, followed by its resamples. They are NaN for a single patient."""
        patient_ids, patient_indices = np.unique(self.patients, return_inverse=True)
        count = len(patient_ids)
        blocks = [statistic(np.ones((1, len(patient_indices))))]
        if count < 2:
            blocks.append(dict.fromkeys(blocks[0], np.full(RESAMPLE_COUNT, np.nan)))
        else:
            rng = np.random.default_rng(self.seed)
            block_size = max(_MAX_WEIGHT_COUNT // len(patient_indices), 20)
            for start in range(0, RESAMPLE_COUNT, block_size):
                size = min(block_size, RESAMPLE_COUNT - start)
                multiplicities = rng.multinomial(count, np.full(count, 1 / count), size)
                blocks.append(statistic(multiplicities.astype(float)[:, patient_indices]))
        return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}

    def estimate[Key](
        self, statistic: Statistic[Key], patient_counts: Mapping[Key, int], minimum: float = 0
    ) -> dict[Key, Estimate]:
        """`patient_counts` has the bounded metrics, as described in `compute_estimate`."""
        return {
            key: compute_estimate(values, patient_counts.get(key), minimum)
            for key, values in self.resample(statistic).items()
        }

    def estimate_means(self, columns: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
        """NaN excludes a B-scan. A column that has only zeros and ones is a proportion."""
        masks = {name: ~np.isnan(column) for name, column in columns.items()}
        patient_counts = {
            name: self[mask].patient_count
            for name, mask in masks.items()
            if np.isin(columns[name][mask], (0, 1)).all()
        }

        def compute_means(weights: np.ndarray) -> dict[str, np.ndarray]:
            return {name: compute_mean(columns[name], weights, masks[name]) for name in columns}

        return self.estimate(compute_means, patient_counts)
