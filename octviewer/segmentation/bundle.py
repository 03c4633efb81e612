"""Segmentation bundles and their cards."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from octviewer.inference.bundle import Bundle, ModelCard
from octviewer.segmentation.classes import BOUNDARY_CLASSES
from octviewer.segmentation.preprocessing import INPUT_SHAPE

if TYPE_CHECKING:
    from octviewer.segmentation.module import SegmentationModule

DEFAULT_SEGMENTATION_MODEL = "segmentation"


class Thresholds(Struct, frozen=True):
    """Sizes are in pixels of the network input."""

    irf_probability: float = 0.6
    min_irf_area: int = 20
    """A smaller connected region of IRF is dropped."""
    min_lesion_height: float = 3.5
    """Subretinal material or a PED that is nowhere taller is dropped."""
    max_uncertainty: float = 12
    """An A-scan whose ILM or BM has a larger expected error is not measured."""
    clear_irf_fraction: float = 0.005
    clear_srf_fraction: float = 0.005
    """The fraction of the retina's area in a B-scan from which fluid affects triage."""


class SegmentationCard(ModelCard, frozen=True, kw_only=True, tag_field="task", tag="segmentation"):
    format_version: int = 2
    widths: tuple[int, ...]
    backbone: str | None = None
    thresholds: Thresholds = Thresholds()
    credits: dict[str, str] = {}
    recipe: dict[str, Any] = {}


class SegmentationBundle(Bundle[SegmentationCard]):
    task = "segmentation"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return 1, *INPUT_SHAPE

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"boundaries": (len(BOUNDARY_CLASSES), INPUT_SHAPE[1])}

    def load_module(self) -> "SegmentationModule":
        from octviewer.segmentation.module import SegmentationModule

        return SegmentationModule.from_bundle(self)


def load_segmentation_bundle(name_or_path: str | Path | None = None) -> SegmentationBundle:
    return SegmentationBundle.load(name_or_path or DEFAULT_SEGMENTATION_MODEL, SegmentationCard)
