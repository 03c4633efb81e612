"""The healthy macula and its vessels. Thicknesses follow the ETDRS means in PMC6042244, table 6."""

from functools import lru_cache

import numpy as np

from octviewer.phantom.parameters import EyeParameters
from octviewer.phantom.random_fields import create_rng
from octviewer.phantom.section import LAYERS, NEUROSENSORY_LAYERS, Section, Slab
from octviewer.phantom.shapes import (
    compute_dome,
    compute_dome_heights,
    compute_gaussian,
    smoothstep,
)
from octviewer.scans.volume import Laterality

_DISC_POSITION_MM = 4.4 - 0.4j
"""Relative to the fovea: nasal is the real part, and inferior the imaginary part."""
_VESSEL_STEP_MM = 0.012
_AVASCULAR_RADIUS_MM = 0.45
_VEIN = 0.06, 2.05, 0.2
_ARTERY = 0.045, 1.8, 0.3
"""An arcade's radius in mm, its opening angle, and its first branch as a fraction of its length."""
INNER_LAYERS = LAYERS[: LAYERS.index("ONL")]
_DISC_RADIUS_MM = 0.8
_PERIPHERAL_THICKNESS_RATIO = {
    "GCL": 0.45,
    "IPL": 0.7,
    "INL": 0.76,
    "OPL": 0.85,
    "ONL": 0.76,
    "OS": 0.75,
}
"""Peripheral thickness divided by the thickness at the foveal rim."""
_FOVEAL_GAIN = {"ONL": (0.5, 0.6), "OS": (0.85, 0.3), "MZ": (0.2, 0.4)}
"""Foveal cone elongation: the relative increase in thickness, and its radius in mm."""
_THICKNESS_VARIATION = {
    "RNFL": (0.1, 0.25),
    "IPL": (0.04, 0.2),
    "INL": (0.05, 0.13),
    "OPL": (0.1, 0.2),
}
"""The relative standard deviation of the thickness, and its feature size in mm."""
_TRANSITION_ZONES = {"GCL": (0.15, 2.2), "INL": (0.2, 1.6), "ONL": (0.25, 2.2)}
"""The brighter top of a hyporeflective layer: its fraction of the layer, and its density."""


@lru_cache(4)
def generate_vessel_tree(seed: int) -> np.ndarray:
    """Return the arcades and their branches as overlapping spheres, one per column.

    The rows are nasal position (mm), inferior position (mm), radius (mm) and diameter (µm).
    """
    rng = create_rng(seed, "vessels")
    paths = []
    radii = []

    def add_vessel(start: complex, heading: np.ndarray, radius_mm: float) -> np.ndarray:
        fraction = np.linspace(0, 1, len(heading))
        knots = np.linspace(0, 1, len(heading) // 22 + 2)
        tortuosity = np.interp(fraction, knots, rng.normal(0, 0.3, len(knots)))
        path = start + np.cumsum(_VESSEL_STEP_MM * np.exp(1j * (heading + tortuosity)))
        path = path[np.logical_and.accumulate(abs(path) > _AVASCULAR_RADIUS_MM)]
        paths.append(path)
        radii.append(radius_mm * (1 - 0.55 * fraction[: len(path)]))
        return path

    def add_branch(
        path: np.ndarray, fraction: float, turn_angle: float, length_mm: float, radius_mm: float
    ) -> np.ndarray:
        """Branch near `fraction` of `path`, at `turn_angle` from the direction of the fovea."""
        start = path[int((fraction + rng.uniform(-0.05, 0.05)) * len(path))]
        heading = np.angle(-start) + turn_angle + rng.normal(0, 0.15)
        step_count = int(length_mm * rng.uniform(0.7, 1.3) / _VESSEL_STEP_MM)
        return add_vessel(start, np.full(step_count, heading), radius_mm)

    angle_decay = np.exp(-np.arange(800) * _VESSEL_STEP_MM / 2.9)
    for y_sign in (1, -1):
        for radius_mm, opening_angle, first_branch in (_VEIN, _ARTERY):
            arcade_heading = np.pi - y_sign * (opening_angle * angle_decay - 0.3)
            arcade = add_vessel(_DISC_POSITION_MM, arcade_heading, radius_mm)
            nasal_heading = np.full(300, y_sign * (opening_angle - 1))
            add_vessel(_DISC_POSITION_MM, nasal_heading, 0.7 * radius_mm)
            for fraction in np.arange(first_branch, 0.92, 0.2):
                add_branch(arcade, fraction, np.pi, 2.4, 0.45 * radius_mm)
                side_branch = add_branch(arcade, fraction, 0, 2.5, 0.45 * radius_mm)
                if len(side_branch):
                    add_branch(side_branch, 0.3, 0.7, 1.1, 0.3 * radius_mm)
                    add_branch(side_branch, 0.55, -0.6, 1.1, 0.3 * radius_mm)
    centers = np.concatenate(paths)
    radius = np.concatenate(radii)
    return np.stack([centers.real, centers.imag, radius, 2000 * radius])


def add_anatomy(section: Section, eye: EyeParameters, rim_um: dict[str, float]) -> None:
    """Add the healthy layers to `section`. `rim_um` is each one's thickness at the foveal rim."""
    nasal_mm = section.x_mm if eye.side == Laterality.RIGHT else -section.x_mm
    r_mm = np.hypot(nasal_mm, section.y_mm)
    disc_distance_mm = np.hypot(
        nasal_mm - _DISC_POSITION_MM.real, section.y_mm - _DISC_POSITION_MM.imag
    )
    periphery = smoothstep(r_mm, 1.1, 3.4)
    pit = 1 - eye.pit_depth * np.exp(-((r_mm / eye.pit_radius_mm) ** 1.9))
    relative_thickness = {
        name: 1 + (_PERIPHERAL_THICKNESS_RATIO.get(name, 1) - 1) * periphery for name in LAYERS
    }
    # Nerve fibers arc around the fovea to the disc, and none cross the temporal raphe.
    arcades = 0.9 * smoothstep(np.full_like(r_mm, abs(section.y_mm)), 0.3, 3.2)
    peripapillary = 4.5 * np.exp(-((disc_distance_mm / 1.9) ** 1.5)) * smoothstep(r_mm, 0.3, 1.6)
    fiber_gain = arcades * (1.6 + nasal_mm / 6) + peripapillary
    relative_thickness["RNFL"] = (0.72 + eye.nerve_fibres * fiber_gain) * (0.3 + 0.7 * pit)
    for name in INNER_LAYERS[1:]:
        relative_thickness[name] *= pit
    for name, (gain, radius_mm) in _FOVEAL_GAIN.items():
        relative_thickness[name] += gain * compute_gaussian(r_mm / radius_mm)
    for name, (fraction, size_mm) in _THICKNESS_VARIATION.items():
        variation = fraction * section.sample_noise(name, size_mm) * relative_thickness[name]
        relative_thickness[name] += variation
        next_layer = LAYERS[LAYERS.index(name) + 1]  # compensates, so the ILM stays smooth
        thickness_ratio = rim_um[name] / max(rim_um[next_layer], 20)
        relative_thickness[next_layer] -= variation * thickness_ratio
    relative_thickness["choroid"] *= (
        0.7 + 0.3 * compute_gaussian(r_mm / 2.5) + 0.06 * section.sample_noise("choroid", 0.7)
    )
    relative_thickness["choroid"] *= 0.45 + 0.55 * smoothstep(disc_distance_mm, 0.8, 3)

    # At the optic disc, every retinal layer ends except the RNFL, which forms the cup.
    outside_disc = smoothstep(disc_distance_mm, 0.9 * _DISC_RADIUS_MM, 1.3 * _DISC_RADIUS_MM)
    for name in LAYERS[1:-2]:
        relative_thickness[name] *= outside_disc
    cup = compute_dome(disc_distance_mm / 0.6, 1.5)
    relative_thickness["RNFL"] *= (1 + 2.2 * (1 - outside_disc)) * (1 - cup)

    for name in LAYERS:
        profile = np.maximum(1 + eye.topography * (relative_thickness[name] - 1), 0)
        section.thickness_um[name] = rim_um[name] * profile
    section.scale_thickness(eye.thickness, *INNER_LAYERS, "ONL")
    section.scale_thickness(eye.choroid, "choroid")
    section.scale_density(1 - 0.9 * eye.topography * compute_gaussian(r_mm / 1.1), "RNFL")
    section.scale_density(1 - 0.3 * eye.topography * smoothstep(nasal_mm, 0.5, -1), "RNFL")
    section.scale_density(1 - 0.45 * eye.topography * compute_gaussian(r_mm / 0.3), "EZ")
    section.scale_density(1 - 0.55 * eye.topography * periphery, "IZ")
    reflectivity = np.exp(0.1 * eye.topography * section.sample_noise("sheen", 0.8))
    section.scale_density(reflectivity, *NEUROSENSORY_LAYERS)

    for name, (fraction, density) in _TRANSITION_ZONES.items():
        zone_um = fraction * eye.topography * np.minimum(section.thickness_um[name], 60) * pit
        section.embed_slab(Slab(name, name, zone_um, density), 0)

    if eye.vessels:
        vessel_tree = generate_vessel_tree(section.seed)
        is_intersected = np.abs(vessel_tree[1] - section.y_mm) < vessel_tree[2] * eye.vessels
        intersected = vessel_tree[:, is_intersected]
        intersected[2:] *= eye.vessels
        blood_um = 0.8 * compute_dome_heights(nasal_mm, section.y_mm, intersected)
        section.insert_slab(Slab("GCL", "blood", blood_um), 0.15)
        section.compress_layers(blood_um, "GCL", "IPL", "RNFL", "INL")
