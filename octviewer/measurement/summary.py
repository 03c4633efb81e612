"""A volume's measurements without their arrays, for tables, JSON and storage."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, to_builtins

from octviewer.measurement.lesions import Length, MacularHole

NamedValues = dict[str, float | None]


class CenterSource(StrEnum):
    """What the ETDRS grid is centered on."""

    FOVEA = "fovea"
    SCAN = "scan"
    MANUAL = "manual"


class MeasurementSummary(Struct, frozen=True, kw_only=True):
    """See the properties of `Measurements`. The field names are keys in `measure`'s output."""

    etdrs_um: NamedValues
    center: CenterSource | None
    center_mm: tuple[float, float] | None
    center_offset_mm: tuple[float, float | None] | None
    """Right and down. The latter is None if the B-scan order is unknown."""
    macular_volume_mm3: float | None
    layers_um: dict[str, NamedValues]
    fluid_nl: dict[str, NamedValues]
    drusen_nl: float | None
    max_ped_height: Length | None
    hole: MacularHole | None
    lesion_area_px: dict[str, int]
    lesion_area_mm2: dict[str, float]
    segmented_fraction: float

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with lengths rounded to 0.1 µm and the rest to four decimals."""
        return dict(_round_floats(to_builtins(self), 4))


def _round_floats(value: Any, digit_count: int) -> Any:
    if isinstance(value, dict):
        return {
            key: _round_floats(item, 1 if key.endswith("um") else digit_count)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_round_floats(item, digit_count) for item in value]
    return round(value, digit_count) if isinstance(value, float) else value
