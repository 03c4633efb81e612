"""The schema of a segmentation evaluation's metrics.json. Field names are its keys."""

from typing import Literal

from msgspec import Struct

from trainer.evaluation.metrics import Estimate


class ClassMetrics(Struct, frozen=True):
    classes: list[str]
    """The predicted classes whose union is compared with this mask class."""
    is_partial: bool
    """The mask class marks only a part of that union, so its Dice is a lower bound."""
    scans: int
    """B-scans whose mask has this class."""
    dice: Estimate
    area_correlation: Estimate


class BoundaryMetrics(Struct, frozen=True):
    ascans: int
    """A-scans in which both the mask and the prediction have this boundary."""
    error_px: Estimate
    bias_px: Estimate
    """Positive if the prediction is deeper."""
    error_um: Estimate | None
    bias_um: Estimate | None


class GroupMetrics(Struct, frozen=True):
    scans: int
    patients: int
    not_segmented: Estimate
    """The fraction of A-scans."""
    fluid_marked: Estimate
    """The fraction of B-scans with any IRF or SRF."""
    by_class: dict[str, ClassMetrics]
    by_boundary: dict[str, BoundaryMetrics]


class DatasetMetrics(Struct, frozen=True):
    split: str
    unreadable: int
    overall: GroupMetrics
    by_label: dict[str, GroupMetrics]
    by_source: dict[str, dict[str, GroupMetrics]]
    """By the `source` column, then by label."""


class ModelMetrics(Struct, frozen=True):
    name: str
    version: str
    datasets: dict[str, DatasetMetrics]


class SegmentationMetrics(Struct, frozen=True, kw_only=True):
    format_version: Literal[1] = 1
    task: Literal["segmentation"] = "segmentation"
    octviewer: str
    seed: int
    resamples: int
    axial_um: float | None
    models: list[ModelMetrics]
