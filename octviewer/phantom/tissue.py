"""Converts a section's slabs to optical coefficients on the image grid."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from msgspec.structs import astuple

from octviewer.core.arrays import Float32Array
from octviewer.phantom.anatomy import add_anatomy
from octviewer.phantom.lesions import add_pathology
from octviewer.phantom.parameters import (
    EyeParameters,
    LayerTable,
    LesionParameters,
    MaterialTable,
    Pathology,
    PoseParameters,
    ScanParameters,
)
from octviewer.phantom.section import LAYERS, Section, Slab
from octviewer.phantom.texture import warp_texture

_PIGMENTED = ("RPE", "choroid")
_DIRECTIONAL = ("RNFL", "EZ", "IZ")
_SPECULAR_SLOPE = 0.035
_DIRECTIONAL_SLOPE = 0.3


def compute_backscatter_fraction(anisotropy: np.ndarray) -> np.ndarray:
    """Integrate the Henyey–Greenstein phase function over the rear hemisphere."""
    g = anisotropy
    root = np.sqrt(1 + g * g)
    return (1 - g) / (root * (1 + g + root))


@dataclass(frozen=True, eq=False)
class SlabStack:
    """The slabs of one B-scan. Each array has one row per slab and one column per A-scan."""

    slabs: list[Slab]
    x_mm: np.ndarray
    thickness_um: np.ndarray
    """The first slab is the vitreous, from the top of the image."""
    refractive_index: np.ndarray
    mu_per_mm: np.ndarray
    backscatter_per_mm: np.ndarray
    texture: np.ndarray

    def find_first_slab(self, layer: str) -> int:
        return next(row for row, slab in enumerate(self.slabs) if slab.layer == layer)

    def compute_bottom_depths_um(self, reference_index: float | None) -> np.ndarray:
        """Return optical path length / `reference_index`, or the geometric depth if it is None."""
        stretch = self.refractive_index / reference_index if reference_index else 1
        bottoms = self.thickness_um * stretch
        cumsum_in_place(bottoms)
        return bottoms


def build_section(
    scan_line: tuple[int, float, float, float],
    seed: int,
    eye: EyeParameters,
    thickness_um: dict[str, float],
    pathology: Pathology,
    lesion: LesionParameters,
) -> Section:
    """`scan_line` is the column count, scan width, fovea's x and B-scan's y, in mm."""
    columns, width_mm, fovea_x_mm, y_mm = scan_line
    image_x_mm = ((np.arange(columns) + 0.5) / columns - 0.5) * width_mm
    section = Section(seed, image_x_mm - fovea_x_mm, y_mm)
    add_anatomy(section, eye, thickness_um)
    add_pathology(section, pathology, lesion)
    return section


def build_slab_stack(
    section: Section,
    layers: LayerTable,
    materials: MaterialTable,
    pigment: float,
    pose: PoseParameters,
) -> SlabStack:
    slabs = section.slabs
    image_x_mm = section.x_mm + pose.fovea_x_mm
    thickness, density = np.empty((2, len(slabs), len(image_x_mm)), np.float32)
    table = np.empty((len(slabs), 5), np.float32)
    for row, slab in enumerate(slabs):
        thickness[row] = slab.thickness_um
        density[row] = slab.density
        material_table = layers if slab.material in LAYERS else materials
        table[row] = astuple(getattr(material_table, slab.material))[:5]
        if slab.material in _PIGMENTED:
            table[row, 1] *= pigment
    mu_s, mu_a, index, anisotropy, texture = table.T[..., None]
    backscatter = density * (mu_s * compute_backscatter_fraction(anisotropy))
    stack = SlabStack(
        slabs, section.x_mm, thickness, index, density * (mu_s + mu_a), backscatter, texture
    )

    sag_mm = pose.curvature_per_mm * (image_x_mm**2 + pose.slice_y_mm**2) / 2
    bruch_um = pose.depth_um + 1000 * (np.tan(np.radians(pose.tilt_deg)) * image_x_mm - sag_mm)
    thickness[0] = bruch_um - thickness[: stack.find_first_slab("BM")].sum(axis=0)
    return stack


@dataclass(frozen=True, eq=False)
class TissueMaps:
    """Optical coefficients per pixel, per mm of apparent depth."""

    mu_per_mm: Float32Array
    backscatter_per_mm: Float32Array


def rasterize_tissue(
    stack: SlabStack,
    scan: ScanParameters,
    texture: Float32Array,
    specular: float,
    *,
    refracted: bool = True,
) -> TissueMaps:
    """Average the slabs that cross each pixel, so that sub-pixel layers keep their signal."""
    bottoms_um = stack.compute_bottom_depths_um(scan.reference_index if refracted else None)
    bruch_um, sclera_um = (
        bottoms_um[stack.find_first_slab(name) - 1] for name in ("choroid", "sclera")
    )
    slope = cv2.Sobel(bottoms_um, -1, 1, 0, ksize=1, scale=0.5 / scan.lateral_um)
    depth_ratio = scan.reference_index / stack.refractive_index if refracted else 1.0
    values = np.zeros((3, len(stack.slabs) + 1, scan.columns), np.float32)  # 0 below the sclera
    np.multiply(stack.mu_per_mm, depth_ratio, out=values[0, :-1])
    np.multiply(stack.backscatter_per_mm, depth_ratio, out=values[1, :-1])
    values[2, :-1] = stack.texture
    directional = [row for row, slab in enumerate(stack.slabs) if slab.material in _DIRECTIONAL]
    obliquity = np.square(slope[directional] / _DIRECTIONAL_SLOPE)
    values[1, directional] *= 1 - 0.85 * specular * obliquity / (1 + obliquity)

    edges = np.clip(bottoms_um / np.float32(scan.axial_um), 0, scan.rows)
    first_row = 0 if stack.mu_per_mm[0].any() else min(int(edges.min()), scan.rows - 1)
    alignment = np.exp(-np.minimum(np.square(slope / _SPECULAR_SLOPE), 50))
    specular_signal = (
        _compute_fresnel_reflectance(stack)
        * alignment
        * (edges > 0)
        * (specular * 1000 / scan.axial_um)
    )
    filled = _fill_slabs(values, edges - first_row, specular_signal, scan.rows - first_row)

    depth_um = (np.arange(first_row, scan.rows, dtype=np.float32) + 0.5) * scan.axial_um
    textured = warp_texture(texture, stack.x_mm, depth_um, bruch_um, sclera_um - bruch_um)
    textured *= filled[:, 2]
    np.exp(textured, out=textured)
    textured *= filled[:, 1]
    mu, backscatter = np.zeros((2, scan.rows, scan.columns), np.float32)
    np.abs(filled[:, 0], out=mu[first_row:])  # rounding leaves ±1e-7 in empty regions
    np.abs(textured, out=backscatter[first_row:])
    return TissueMaps(mu, backscatter)


def _fill_slabs(
    values: Float32Array, edges: Float32Array, specular_signal: Float32Array, height: int
) -> Float32Array:
    """Return rows × channels × columns: the cumulative sum of an antialiased step per edge."""
    channels, _, columns = values.shape
    rows = np.floor(edges)
    fraction = edges - rows
    flat_indices = (rows.astype(np.intp) * (channels * columns) + np.arange(columns)).ravel()
    steps = np.zeros((height + 2, channels, columns), np.float32)
    steps[0] = values[:, 0]
    flat = steps.reshape(-1)
    for channel, step in enumerate(values[:, 1:] - values[:, :-1]):
        lower = step * fraction - (specular_signal if channel == 1 else 0)
        np.add.at(flat[channel * columns :], flat_indices, (step - lower).ravel())
        np.add.at(flat[(channels + channel) * columns :], flat_indices, lower.ravel())
    cumsum_in_place(steps[:height])
    return steps[:height]


def cumsum_in_place(rows: Float32Array) -> None:
    """Accumulate along axis 0. This is several times faster than `np.cumsum` on that axis."""
    for above, row in pairwise(rows):
        row += above


def _compute_fresnel_reflectance(stack: SlabStack) -> np.ndarray:
    """R = ((n₁ − n₂) / (n₁ + n₂))² at the bottom of each slab, skipping slabs under 1 µm."""
    order = np.arange(len(stack.slabs), dtype=np.uint8)[:, None]
    index = stack.refractive_index.take(np.maximum.accumulate((stack.thickness_um > 1) * order))
    reflectance = np.zeros_like(index)
    reflectance[:-1] = np.square((index[1:] - index[:-1]) / (index[1:] + index[:-1]))
    return reflectance
