"""CSV output: results.csv, eyes.csv, and the writer that other tables share."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from octviewer.classification.aggregation import aggregate_predictions
from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanId, BScanResult, group_by_volume
from octviewer.core.files import atomic_path
from octviewer.measurement.etdrs import SECTOR_NAMES
from octviewer.measurement.lesions import LESION_NAMES
from octviewer.measurement.summary import MeasurementSummary
from octviewer.measurement.thickness import LAYER_NAMES
from octviewer.segmentation.fluid import find_clear_fluid

_MEASUREMENT_COLUMNS: dict[str, tuple[str | int, ...]] = {
    "center": ("center",),
    "center_right_mm": ("center_offset_mm", 0),
    "center_down_mm": ("center_offset_mm", 1),
    **{f"{sector}_um": ("etdrs_um", sector) for sector in SECTOR_NAMES},
    "macular_volume_mm3": ("macular_volume_mm3",),
    **{f"{name}_nl": ("fluid_nl", name, "total") for name in LESION_NAMES},
    "drusen_nl": ("drusen_nl",),
    **{
        f"{name}_{unit}": (*keys, unit)
        for name, keys in {
            "max_ped_height": ("max_ped_height",),
            "hole_minimum": ("hole", "minimum_diameter"),
            "hole_base": ("hole", "base_diameter"),
        }.items()
        for unit in ("um", "px")
    },
    **{
        f"{name}_area_{unit}": (f"lesion_area_{unit}", name)
        for unit in ("mm2", "px")
        for name in LESION_NAMES
    },
    **{
        f"{name}_{sector}_{unit}": (field, name, sector)
        for field, names, unit in (
            ("fluid_nl", LESION_NAMES, "nl"),
            ("layers_um", LAYER_NAMES, "um"),
        )
        for name in names
        for sector in SECTOR_NAMES
    },
    "segmented_fraction": ("segmented_fraction",),
}
"""Each column of eyes.csv, and the keys of its value in `MeasurementSummary.to_dict`."""


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(rows)


def escape_csv_formula(cell: str) -> str:
    """Stops a spreadsheet from evaluating `cell`. An absolute path needs no escaping."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_results_csv(path: Path, results: Iterable[BScanResult], labels: Sequence[str]) -> None:
    """A row for each B-scan, and for each unreadable file."""
    columns = ["path", "frame", "status", "label", "confidence", "entropy", "quality"]
    columns += [*(f"p_{label}" for label in labels), "message"]
    flagged = (result for group in group_by_volume(results) for result in _flag_fluid(group))
    write_csv(path, columns, (_format_result_row(result, len(labels)) for result in flagged))


def write_eyes_csv(
    path: Path,
    results: Iterable[BScanResult],
    labels: Labels,
    summaries: Mapping[BScanId, MeasurementSummary] | None = None,
) -> None:
    """A row for each volume. `summaries` is keyed by each volume's first B-scan."""
    columns = ["path", "first_frame", "frames", "eye"]
    columns += ["status", "label", "support", "key_frame", "message", *_MEASUREMENT_COLUMNS]
    rows = (
        _format_volume_row(group, labels, (summaries or {}).get(group[0].bscan_id))
        for group in group_by_volume(results)
    )
    write_csv(path, columns, rows)


def _format_measurement_cells(summary: MeasurementSummary | None) -> list[object]:
    """A value that was not measured is an empty cell, never 0."""
    values = summary.to_dict() if summary else None
    cells = []
    for keys in _MEASUREMENT_COLUMNS.values():
        value: Any = values
        for key in keys:
            value = value[key] if value else None
        cells.append(value)
    return cells


def _flag_fluid(results: list[BScanResult]) -> Iterator[BScanResult]:
    """Append a volume's clear fluid to the messages, since each label is only the classifier's."""
    indices_by_class = find_clear_fluid([result.fluid for result in results])
    for index, result in enumerate(results):
        names = [name for name, indices in indices_by_class.items() if index in indices]
        note = f"fluid ({' and '.join(names)})" if names else ""
        yield replace(result, message="; ".join(filter(None, (result.message, note))))


def _format_result_row(result: BScanResult, label_count: int) -> list[object]:
    cells = [""] * (4 + label_count)
    if prediction := result.prediction:
        numbers = [prediction.confidence, prediction.entropy, result.quality]
        numbers += prediction.probabilities
        cells = [escape_csv_formula(prediction.label)]
        cells += ["" if number is None else f"{number:.6f}" for number in numbers]
    return [*result.bscan_id, result.status, *cells, escape_csv_formula(result.message)]


def _format_volume_row(
    results: list[BScanResult], labels: Labels, summary: MeasurementSummary | None
) -> list[object]:
    prediction = aggregate_predictions(results, labels)
    info = results[0].volume_info
    return [
        *results[0].bscan_id,
        info.bscan_count,
        info.laterality,
        prediction.status,
        escape_csv_formula(prediction.label or ""),
        int(prediction.support),
        prediction.key_result.bscan_id.frame,
        escape_csv_formula(prediction.message),
        *_format_measurement_cells(summary),
    ]
