"""Applying a user's stored geometry, boundary edits and grid offset to a volume's measurements."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import asdict

from octviewer.measurement.measurements import Measurements, measure_volume
from octviewer.scans.geometry import calibrate_volume
from octviewer.scans.volume import Volume
from octviewer.segmentation.edits import apply_edits
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Annotations


class SegmentedVolume(Protocol):
    @property
    def volume(self) -> Volume:
        """As read from its file, without the entered geometry."""

    @property
    def segmentations(self) -> Sequence[BScanSegmentation]: ...


def apply_entered_spacing(volume: Volume, annotations: Annotations) -> Volume:
    return calibrate_volume(volume, **asdict(annotations.geometry))


def measure_with_annotations(segmented: SegmentedVolume, annotations: Annotations) -> Measurements:
    return measure_volume(
        segmented.volume,
        apply_edits(segmented.segmentations, annotations.get_edits()),
        center_offset=annotations.grid_offset,
        **asdict(annotations.geometry),
    )
