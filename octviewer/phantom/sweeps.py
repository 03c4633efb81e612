"""Parameter sweeps: image statistics over a grid of parameter values."""

import csv
from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from octviewer.core.files import atomic_path
from octviewer.phantom.image_statistics import (
    StatisticsSummary,
    compute_distances,
    pool_summaries,
    summarize_image,
    to_unit_range,
)
from octviewer.phantom.parameters import (
    PARAMETERS,
    ParameterValue,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.renderer import Renderer

PAPER_GRID: dict[str, Sequence[ParameterValue]] = {
    "noise.speckle": (0.25, 0.45, 0.65),
    "noise.snr_db": (25, 32, 40),
}


@dataclass(frozen=True)
class SweepPoint:
    values: dict[str, ParameterValue]
    summary: StatisticsSummary

    def to_csv_row(self, reference: StatisticsSummary | None = None) -> dict[str, ParameterValue]:
        """Return the values, each statistic's mean and SD, and the distances from `reference`."""
        row = self.values | asdict(self.summary.mean)
        row |= {f"{name}_sd": sd for name, sd in asdict(self.summary.deviation).items()}
        if reference:
            row |= asdict(compute_distances(self.summary.histogram, reference.histogram))
        return row


def expand_grid(grid: Mapping[str, Sequence[ParameterValue]]) -> list[dict[str, ParameterValue]]:
    """Return every combination of values. Raises InputError for an invalid key or value."""
    axes = {}
    for key, values in grid.items():
        parameter = PARAMETERS.find(key)
        axes[parameter.key] = [parameter.parse_value(value) for value in values]
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def iterate_sweep(
    eyes: Sequence[PhantomParameters], points: Sequence[dict[str, ParameterValue]]
) -> Generator[SweepPoint | None]:
    """Yield None after each image and then each point. All points use the same eyes and noise."""
    renderer = Renderer()
    for values in points:
        summaries = []
        for eye in eyes:
            image = renderer.render_image(replace_parameters(eye, values))
            summaries.append(summarize_image(to_unit_range(image)))
            yield None
        yield SweepPoint(values, pool_summaries(summaries))


def write_sweep_csv(
    path: Path, points: Sequence[SweepPoint], reference: StatisticsSummary | None = None
) -> None:
    rows = [point.to_csv_row(reference) for point in points]
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
