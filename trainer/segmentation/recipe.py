"""Every setting of a segmentation training run."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from octviewer.core.parameters import ParameterSchema
from octviewer.segmentation.bundle import Thresholds
from octviewer.segmentation.classes import SegmentationClass
from trainer.recipe import Count, Fraction


def parse_classes(names: Iterable[str]) -> list[SegmentationClass]:
    try:
        return [SegmentationClass[name] for name in names]
    except KeyError as error:
        known = ", ".join(member.name for member in SegmentationClass)
        raise ValueError(
            f"unknown class {error}: use one of {known}, or define it in the recipe's mask_classes"
        ) from error


class SegmentationRecipe(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    format_version: Literal[1] = 1
    task: Literal["segmentation"] = "segmentation"
    name: Annotated[str, Meta(description="Name of the model, and of its job in the window")] = (
        "segmentation"
    )
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    widths: Annotated[
        tuple[Count, Count, Count, Count, Count], Meta(description="Channels at strides 2 to 32")
    ] = (24, 32, 64, 96, 128)
    backbone: Annotated[
        str | None, Meta(description="A pretrained timm ConvNeXt that is added to the encoder")
    ] = None
    start_from: Annotated[str | None, Meta(description="A bundle to take the weights from")] = None
    teacher: Annotated[
        str | None,
        Meta(description="A bundle that pseudo-labels real scans, instead of the weight average"),
    ] = None
    steps: Annotated[Count, Meta(description="Optimizer steps")] = 4000
    checkpoint_count: Annotated[
        Count, Meta(description="Equal parts of the run (epochs), each validated and saved")
    ] = 10
    max_minutes: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Shortens the schedule so that the run ends in this time"),
    ] = None
    learning_rate: Annotated[float, Meta(gt=0, description="Peak of the cosine schedule")] = 3e-3
    backbone_learning_rate: Annotated[float, Meta(ge=0)] = 3e-4
    weight_decay: Annotated[float, Meta(ge=0)] = 0.02
    simulated_per_batch: Annotated[int, Meta(ge=0, description="Simulated B-scans")] = 4
    masked_per_batch: Annotated[int, Meta(ge=0, description="Real B-scans with masks")] = 2
    unmasked_per_batch: Annotated[int, Meta(ge=0, description="Real B-scans without masks")] = 2
    simulated_per_step: Annotated[
        Count, Meta(description="New simulated B-scans at each step; the others are reused")
    ] = 1
    simulation_pool_size: Annotated[Count, Meta(description="B-scans kept for reuse")] = 4000
    pseudo_label_start: Annotated[
        Fraction, Meta(description="Fraction of the run after which real scans are pseudo-labeled")
    ] = 0.25
    pseudo_label_threshold: Annotated[
        Fraction, Meta(description="Minimum probability of a pseudo-label")
    ] = 0.7
    dice_weight: Annotated[float, Meta(ge=0, description="Of the lesions' soft Dice loss")] = 0.15
    validation_fraction: Annotated[Fraction, Meta(description="Of the patients")] = 0.15
    mask_classes: Annotated[
        dict[str, list[str]],
        Meta(description="For a name in a classes.json, the classes that its pixels may have"),
    ] = {}
    mask_tolerance_px: Annotated[
        dict[str, Annotated[int, Meta(ge=0, le=50)]],
        Meta(description="For a set of coarse masks, the error of its outlines"),
    ] = {}
    absent_classes: Annotated[
        dict[str, list[str]], Meta(description="For a B-scan's label, the lesions that it excludes")
    ] = {}
    credits: Annotated[
        dict[str, str],
        Meta(description="By mask set or source. The card keeps those that were used"),
    ] = {}
    thresholds: Annotated[Thresholds, Meta(description="Stored in the card")] = Thresholds()

    @property
    def epochs(self) -> int:
        return min(self.checkpoint_count, self.steps)

    def __post_init__(self) -> None:
        for names in (*self.mask_classes.values(), *self.absent_classes.values()):
            parse_classes(names)
        if self.widths[-1] % 4:
            raise ValueError("the last of widths must be a multiple of 4")
        if not re.fullmatch(r"(convnext[\w.]*)?", self.backbone or ""):
            raise ValueError("backbone must be the name of a ConvNeXt in timm")
        if not self.simulated_per_batch + self.masked_per_batch:
            raise ValueError("simulated_per_batch and masked_per_batch must not both be 0")
        if not 0 < self.thresholds.irf_probability < 1:
            raise ValueError("thresholds.irf_probability must be between 0 and 1")


SEGMENTATION_PARAMETERS = ParameterSchema(SegmentationRecipe)
