"""Segmentation metrics as tables of text, for the report, the window and the terminal."""

from typing import NamedTuple

from trainer.evaluation.metrics import Estimate
from trainer.segmentation.metrics import DatasetMetrics, GroupMetrics

_MIN_PATIENT_COUNT = 10


class Cell(NamedTuple):
    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


class Table(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]


def build_tables(dataset: DatasetMetrics) -> list[Table]:
    """Return the tables that have rows. Partial classes are only in metrics.json."""
    groups = {"All": dataset.overall} | dataset.by_label
    for source, by_label in dataset.by_source.items():
        groups |= {f"{label}, {source}": group for label, group in by_label.items()}
    class_rows = _build_class_rows(dataset.overall)
    for label, group in dataset.by_label.items():
        class_rows += _build_class_rows(group, f", in {label}")
    boundary_rows: list[tuple[Cell, ...]] = []
    unit = "pixels"
    for name, row in dataset.overall.by_boundary.items():
        unit = "µm" if row.error_um else "pixels"
        estimates = row.error_um or row.error_px, row.bias_um or row.bias_px
        cells = (_format_estimate(estimate, 1 if row.error_um else 2) for estimate in estimates)
        boundary_rows.append((Cell(name), Cell(f"{row.ascans:,}"), *cells))
    group_rows: list[tuple[Cell, ...]] = [
        (
            Cell(name),
            Cell(f"{group.scans:,}"),
            _format_estimate(group.fluid_marked, 1, scale=100),
            _format_estimate(group.not_segmented, 1, scale=100),
        )
        for name, group in groups.items()
    ]
    tables = [
        Table(("Mask class", "B-scans", "Pooled Dice", "Correlation of area"), class_rows),
        Table(("Boundary", "A-scans", f"Mean error, {unit}", f"Bias, {unit}"), boundary_rows),
        Table(("Label", "B-scans", "Fluid marked, %", "A-scans not segmented, %"), group_rows),
    ]
    return [table for table in tables if table.rows]


def format_scope(dataset: DatasetMetrics) -> str:
    overall = dataset.overall
    split = "all splits" if dataset.split == "all" else f"{dataset.split} split"
    return f"B-scans: {overall.scans:,}, patients: {overall.patients:,}, {split}"


def list_warnings(dataset: DatasetMetrics) -> list[str]:
    warnings = []
    if dataset.split in ("all", "train"):
        warnings.append("The metrics are optimistic for a model that was trained on these B-scans.")
    if dataset.overall.patients < _MIN_PATIENT_COUNT:
        warnings.append(f"With under {_MIN_PATIENT_COUNT} patients, the intervals are approximate.")
    if dataset.unreadable:
        warnings.append(f"Unreadable B-scans, which were left out: {dataset.unreadable:,}.")
    return warnings


def _build_class_rows(group: GroupMetrics, suffix: str = "") -> list[tuple[Cell, ...]]:
    return [
        (
            Cell(name + suffix),
            Cell(f"{row.scans:,}"),
            _format_estimate(row.dice, 3),
            _format_estimate(row.area_correlation, 3),
        )
        for name, row in group.by_class.items()
        if row.scans and not row.is_partial
    ]


def _format_estimate(estimate: Estimate, decimals: int, scale: float = 1) -> Cell:
    value, low, high = (
        "" if number is None else f"{scale * number:z.{decimals}f}".replace("-", "−")
        for number in (estimate.value, estimate.low, estimate.high)
    )
    return Cell(value or "–", low and f"{low} to {high}")
