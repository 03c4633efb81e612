"""The display transform and pixel spacing that the physics maps assume for an image."""

from dataclasses import dataclass
from enum import StrEnum

RANGE_DB_LIMITS = (10.0, 100.0)
AXIAL_UM_LIMITS = (0.5, 50.0)
LATERAL_UM_LIMITS = (0.5, 200.0)
BSCAN_SPACING_UM_LIMITS = (1.0, 1000.0)


class DisplayTransform(StrEnum):
    LOG = "log"
    HEYEX = "heyex"
    FOURTH_ROOT = "fourth-root"
    LINEAR = "linear"


@dataclass(frozen=True)
class IntensityModel:
    """The relation of an image's gray levels to linear intensity, and its axial pixel spacing."""

    transform: DisplayTransform = DisplayTransform.LOG
    range_db: float = 40.0
    """The dynamic range from black to white. Only the log transform uses it."""
    axial_um: float | None = None
    from_file: bool = False
    """Whether the file specifies the transform."""

    @property
    def attenuation_unit(self) -> str:
        return "1/mm" if self.axial_um else "1/pixel"

    def format_description(self) -> str:
        transform = {
            DisplayTransform.LOG: f"a log scale of {self.range_db:g} dB",
            DisplayTransform.HEYEX: "the HEYEX export curve",
            DisplayTransform.FOURTH_ROOT: "a fourth-root scale",
            DisplayTransform.LINEAR: "a linear scale",
        }[self.transform]
        spacing = f" and {self.axial_um:g} µm per row" if self.axial_um else "; pixel size unknown"
        return f"{'The file gives' if self.from_file else 'Assumes'} {transform}{spacing}"
