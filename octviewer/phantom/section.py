"""A cross-section of the eye: a stack of slabs whose thickness varies by column."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from octviewer.phantom.parameters import LayerTable
from octviewer.phantom.random_fields import sample_value_noise

LAYERS: tuple[str, ...] = LayerTable.__struct_fields__
NEUROSENSORY_LAYERS = LAYERS[: LAYERS.index("RPE")]
Profile = np.ndarray | float
"""One value per column, or a scalar for all columns."""


class LesionType(StrEnum):
    """The lesion types that have a ground-truth mask. The values are keys in `truth.h5`."""

    INTRARETINAL_FLUID = "intraretinal_fluid"
    SUBRETINAL_FLUID = "subretinal_fluid"
    SUB_RPE_FLUID = "sub_rpe_fluid"
    DRUSEN = "drusen"
    NEOVASCULAR = "neovascular"
    EXUDATE = "exudate"
    HAEMORRHAGE = "haemorrhage"
    ATROPHY = "atrophy"
    HOLE = "hole"
    MEMBRANE = "membrane"


@dataclass(frozen=True)
class Slab:
    layer: str
    """The layer that contains this slab, or `vitreous`."""
    material: str
    """A field name of `LayerTable` or `MaterialTable`."""
    thickness_um: np.ndarray
    density: Profile = 1.0
    """Scales the material's scattering and absorption."""
    lesion_type: LesionType | None = None


class Section:
    """Built by `add_anatomy` and then `add_pathology`. `x_mm` and `y_mm` are from the fovea."""

    def __init__(self, seed: int, x_mm: np.ndarray, y_mm: float) -> None:
        self.seed = seed
        self.x_mm = x_mm
        self.y_mm = y_mm
        self.thickness_um = {"vitreous": np.zeros_like(x_mm)}
        self.density: dict[str, Profile] = defaultdict(lambda: 1.0)
        self._inclusions: dict[str, list[tuple[Profile, Slab]]] = defaultdict(list)

    def sample_noise(self, name: str, size_mm: float) -> np.ndarray:
        return sample_value_noise(
            self.seed, name, self.x_mm / size_mm + 0.37, self.y_mm / size_mm + 0.21
        )

    def insert_slab(self, slab: Slab, relative_depth: Profile = 1.0) -> None:
        """Add `slab` to its layer, at `relative_depth` in the tissue below earlier inclusions."""
        self._inclusions[slab.layer].append((relative_depth, slab))

    def embed_slab(self, slab: Slab, relative_depth: Profile = 0.5) -> None:
        """Insert `slab` in place of tissue, reducing it if the layer is too thin."""
        residual_um = self.compress_layers(slab.thickness_um, slab.layer, max_fraction=0.92)
        self.insert_slab(
            replace(slab, thickness_um=slab.thickness_um - residual_um), relative_depth
        )

    def compress_layers(
        self, amount_um: np.ndarray, *layers: str, max_fraction: float = 0.7
    ) -> np.ndarray:
        """Thin `layers` in turn, each by at most `max_fraction`. Return the residual amount."""
        for layer in layers:
            load = amount_um / (max_fraction * self.thickness_um[layer] + 1e-9)
            removed_um = amount_um / np.sqrt(np.hypot(1, load * load))
            self.thickness_um[layer] = np.maximum(self.thickness_um[layer] - removed_um, 0)
            amount_um = amount_um - removed_um
        return amount_um

    def get_height_um(self, *layers: str) -> np.ndarray:
        """Return the total thickness of `layers` and their inclusions."""
        inclusions = [slab.thickness_um for layer in layers for _, slab in self._inclusions[layer]]
        return np.sum([self.thickness_um[layer] for layer in layers] + inclusions, axis=0)

    def scale_thickness(self, factor: Profile, *layers: str) -> None:
        for layer in layers:
            self.thickness_um[layer] = self.thickness_um[layer] * factor

    def scale_with_inclusions(self, factor: np.ndarray, *layers: str) -> None:
        """Scale the thickness of `layers` and of their inclusions."""
        self.scale_thickness(factor, *layers)
        for layer in layers:
            self._inclusions[layer] = [
                (relative_depth, replace(slab, thickness_um=slab.thickness_um * factor))
                for relative_depth, slab in self._inclusions[layer]
            ]

    def scale_density(self, factor: Profile, *layers: str) -> None:
        for layer in layers:
            self.density[layer] = self.density[layer] * factor

    @cached_property
    def slabs(self) -> list[Slab]:
        """The slabs from anterior to posterior. Read it only once the section is complete."""
        slabs = []
        for layer, remaining_um in self.thickness_um.items():
            for relative_depth, slab in self._inclusions[layer]:
                slabs.append(Slab(layer, layer, remaining_um * relative_depth, self.density[layer]))
                slabs.append(slab)
                remaining_um = remaining_um * (1 - relative_depth)
            slabs.append(Slab(layer, layer, remaining_um, self.density[layer]))
        return slabs
