"""What a user has reviewed, written and measured on one volume.

The structs are stored as JSON, so a renamed field keeps its serialized name with `field(name=)`.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field

from octviewer.measurement.measurements import GridOffset
from octviewer.scans.volume import Laterality
from octviewer.segmentation.edits import Edit, Index, Point

MAX_CALIPER_NAME_LENGTH = 40
_Spacing = Annotated[float, Meta(gt=0)]


class Review(Struct, frozen=True):
    label: str
    model_label: str | None
    model: str
    bscan_index: Index = field(name="slice")
    """The B-scan that shows `label`; the training export writes this one."""

    @property
    def agreed(self) -> bool:
        return self.label == self.model_label


class Note(Struct, frozen=True):
    text: str


class EnteredGeometry(Struct, frozen=True):
    """Values that the user entered; None keeps the file's value."""

    axial_um: _Spacing | None = None
    lateral_um: _Spacing | None = None
    slice_um: _Spacing | None = None
    laterality: Laterality | None = field(default=None, name="eye")
    bottom_first: bool | None = None


class Caliper(Struct, frozen=True, omit_defaults=True):
    """`start` and `end` are (x, y) in pixels."""

    bscan_index: Index = field(name="slice")
    start: Point
    end: Point
    name: Annotated[str, Meta(max_length=MAX_CALIPER_NAME_LENGTH)] = ""
    """User text, which may identify the patient."""

    def format_label(self, axial_um: float | None, lateral_um: float | None) -> str:
        length = self.format_length(axial_um, lateral_um)
        return f"{self.name}: {length}" if self.name else length

    def format_length(self, axial_um: float | None, lateral_um: float | None) -> str:
        """In µm if the pixel spacing is known along each axis that the line spans, else in px."""
        dx, dy = np.abs(np.subtract(self.end, self.start)).tolist()
        if (axial_um or not dy) and (lateral_um or not dx):
            return f"{np.hypot(dx * (lateral_um or 0), dy * (axial_um or 0)):.0f} µm"
        return f"{np.hypot(dx, dy):.0f} px"


Setting = Review | Note | EnteredGeometry | GridOffset
"""A volume has at most one of each type."""
Mark = Caliper | Edit


@dataclass(frozen=True, kw_only=True)
class Annotations:
    review: Review | None = None
    """Always covers the volume's current content."""
    outdated_review: Review | None = None
    """If there is no `review`: one that may cover other content. It is for display only."""
    is_outdated_by_fluid: bool = False
    """Whether `outdated_review` covers this content, but predates the detection of its fluid."""
    reviewed_at: float | None = None
    """The Unix time of `review`."""
    note: Note | None = None
    geometry: EnteredGeometry = EnteredGeometry()
    grid_offset: GridOffset | None = None
    """None unless the grid was dragged."""
    marks: tuple[Mark, ...] = ()
    """Oldest first."""
    unverified_types: frozenset[type] = frozenset()
    """The settings that were found by a format 1 key, which may be another scan’s too."""
    corrupt_row_count: int = 0

    def get_marks(self, bscan_index: int | None = None) -> list[Mark]:
        """The marks on B-scan `bscan_index`, or on all B-scans if it is None."""
        return [mark for mark in self.marks if bscan_index in (None, mark.bscan_index)]

    def get_calipers(self, bscan_index: int | None = None) -> list[Caliper]:
        return [mark for mark in self.get_marks(bscan_index) if isinstance(mark, Caliper)]

    def get_edits(self, bscan_index: int | None = None) -> list[Edit]:
        return [mark for mark in self.get_marks(bscan_index) if isinstance(mark, Edit)]


NO_ANNOTATIONS = Annotations()
