"""The pathologies. Each is added to a healthy section, from a shared set of lesion primitives.

The strings passed to the sampling methods name random streams: changing one changes the images.
"""

from collections.abc import Callable

import cv2
import numpy as np

from octviewer.phantom.anatomy import INNER_LAYERS
from octviewer.phantom.parameters import LesionParameters, Pathology
from octviewer.phantom.random_fields import sample_uniform
from octviewer.phantom.section import NEUROSENSORY_LAYERS, LesionType, Section, Slab
from octviewer.phantom.shapes import (
    compute_dome,
    compute_dome_heights,
    compute_gaussian,
    sample_voronoi_cells,
    smoothstep,
)

_PHOTORECEPTORS = ("ELM", "MZ", "EZ", "OS", "IZ")
_OUTER_LAYERS = ("ONL", *_PHOTORECEPTORS, "RPE")


class LesionSite:
    """A section in lesion-centered coordinates. At size 1, lengths are in mm and heights in µm."""

    def __init__(self, section: Section, lesion: LesionParameters) -> None:
        self.section = section
        self.severity = lesion.severity
        self._size = lesion.size
        self.x = (section.x_mm - lesion.x_mm) / lesion.size
        self.y = (section.y_mm - lesion.y_mm) / lesion.size
        self.r = np.hypot(self.x, self.y)
        self.height_scale = lesion.size**0.65

    def lerp_severity(self, mild: float, severe: float) -> float:
        return mild + (severe - mild) * self.severity

    def lerp_height(self, mild_um: float, severe_um: float) -> float:
        """Interpolate by severity, and scale by the lesion's size."""
        return self.height_scale * self.lerp_severity(mild_um, severe_um)

    def sample_uniform(self, name: str, low: float = 0, high: float = 1) -> float:
        return low + (high - low) * float(sample_uniform(self.section.seed, name, 1)[0])

    def sample_noise(self, name: str, size: float) -> np.ndarray:
        return self.section.sample_noise(name, size * self._size)

    def sample_offset_distance(self, name: str, max_offset: float) -> np.ndarray:
        """Return the distance from a random point within `max_offset` of the center in x."""
        return np.hypot(self.x - self.sample_uniform(name, -max_offset, max_offset), self.y)

    def sample_domes(
        self,
        name: str,
        count: float,
        field_radius: float,
        radii: tuple[float, float],
        midline_count: int = 0,
    ) -> np.ndarray:
        """Sample a table for `compute_dome_heights`, with `midline_count` more domes at y = 0."""
        samples = sample_uniform(self.section.seed, name, 4, 600)
        distance, turns, size, aspect = samples[:, : midline_count + int(count)]
        angle = 2 * np.pi * turns
        x, y = field_radius * distance**0.6 * np.stack([np.cos(angle), np.sin(angle)])
        strata = (np.arange(midline_count) + distance[:midline_count]) / max(midline_count, 1)
        x[:midline_count] = field_radius * 1.3 * (strata - 0.5)
        y[:midline_count] = 0
        radius = radii[0] + (radii[1] - radii[0]) * np.where(y == 0, 0.3 + 0.7 * size, size**2)
        return np.stack([x, y, radius, radius * (0.75 + 0.5 * aspect)])

    def smooth_inner_surface(self, smoothing_mm: float = 0.22) -> None:
        """Compensate outer retinal elevations in the overlying layers, starting with the ONL."""
        height = self.section.get_height_um(*_OUTER_LAYERS)
        width = 2 * min(int(smoothing_mm / (self.x[1] - self.x[0]) / 2), len(self.x)) + 1
        excess = height - cv2.blur(cv2.blur(height[None], (width, 1)), (width, 1))[0]
        self.section.thickness_um["ONL"] += np.maximum(-excess, 0)
        self.section.compress_layers(np.maximum(excess, 0), "ONL", "OPL", "INL", "IPL")

    def disrupt_photoreceptors(self, extent: np.ndarray) -> None:
        """Add patchy loss of the hyperreflective photoreceptor bands."""
        loss = np.clip(extent * (1 + 0.25 * self.sample_noise("disruption", 0.11)), 0, 1)
        self.section.scale_density(np.exp(-2.2 * loss), "EZ", "IZ")
        self.section.scale_density(1 - 0.5 * loss, "ELM")
        self.section.scale_density(1 + 2 * loss, "MZ")

    def mottle_rpe(self, extent: np.ndarray) -> None:
        """Add RPE clumping and thinning, which cause variable choroidal transmission."""
        clumps = self.sample_noise("clumps", 0.06) + self.sample_noise("patches", 0.2)
        self.section.scale_thickness(np.exp(0.12 * extent * clumps), "RPE")
        self.section.scale_density(np.exp(0.15 * extent * clumps), "RPE")

    def add_cysts(self, layer: str, height_um: np.ndarray, size: float) -> None:
        """Thicken `layer` by `height_um`, and fill it with intraretinal cysts of width `size`."""
        warped_x = self.x + 0.25 * size * self.sample_noise(f"{layer} walls", 1.3 * size)
        shape, cell_value = sample_voronoi_cells(
            self.section.seed, f"{layer} cysts", warped_x / size, self.y / size
        )
        roughness = 1 + 0.06 * self.sample_noise(f"{layer} outline", 0.04)
        fluid = np.maximum(height_um * (0.75 + 0.55 * cell_value) - 14, 0) * shape * roughness
        self.section.thickness_um[layer] += height_um
        density_gain = 2.2 if layer == "ONL" else 0.7
        self.section.scale_density(1 + density_gain * smoothstep(height_um, 0, 90), layer)
        slab = Slab(layer, "fluid", fluid, 1 + 3 * cell_value**4, LesionType.INTRARETINAL_FLUID)
        self.section.embed_slab(slab, 0.25 + 0.4 * (cell_value * 7 % 1))

    def add_exudates(
        self, layer: str, count: float, field_radius: float, radius: float, midline_count: int
    ) -> None:
        radii = 0.015, radius
        table = self.sample_domes(f"{layer} exudates", count, field_radius, radii, midline_count)
        thickness = 700 * self.height_scale * compute_dome_heights(self.x, self.y, table)
        relative_depth = 0.4 + 0.38 * np.tanh(self.sample_noise(f"{layer} exudate depth", 0.2))
        slab = Slab(layer, "exudate", thickness, 1, LesionType.EXUDATE)
        self.section.embed_slab(slab, relative_depth)

    def add_subretinal_fluid(self, height_um: np.ndarray) -> None:
        """Detach the retina within the interdigitation zone, most of which stays on the RPE."""
        slab = Slab("IZ", "fluid", height_um, 1, LesionType.SUBRETINAL_FLUID)
        self.section.insert_slab(slab, 0.15)

    def thicken_layers(self, extent: np.ndarray, **increase_um: float) -> None:
        for layer, height_um in increase_um.items():
            self.section.thickness_um[layer] += self.height_scale * height_um * extent


def add_drusen(site: LesionSite) -> None:
    count = site.lerp_severity(25, 110)
    table = site.sample_domes("drusen", count, 2, (0.07, 0.27), midline_count=3)
    height = site.lerp_height(190, 400) * compute_dome_heights(site.x, site.y, table, 1.15)
    height *= 1 + 0.08 * site.sample_noise("drusen outline", 0.07)
    site.section.insert_slab(Slab("RPE", "drusen", height, 1, LesionType.DRUSEN))
    extent = compute_gaussian(site.r / 2.2)
    overlying = smoothstep(height, 5, 70)
    site.section.scale_thickness(1 - 0.55 * overlying, "MZ", "OS", "IZ")
    site.section.scale_density(1 - 0.5 * extent, "IZ")
    site.section.scale_density(1 + 0.15 * overlying, "RPE")
    site.section.scale_thickness(0.8, "choroid")
    site.disrupt_photoreceptors(0.45 * overlying + 0.1 * extent)
    site.mottle_rpe(0.5 * extent)
    site.section.compress_layers(0.4 * height, "ONL")
    site.smooth_inner_surface(0.4)


def add_cnv(site: LesionSite) -> None:
    section = site.section
    undulation = 0.4 * np.tanh(site.sample_noise("lumps", 0.6) / 1.5)
    irregularity = np.exp(undulation + 0.05 * site.sample_noise("knots", 0.2))
    type1_um = site.lerp_height(60, 210) * compute_dome(site.r / 1.35, 1.2) * irregularity
    section.insert_slab(Slab("RPE", "neovascular", type1_um, 1, LesionType.NEOVASCULAR))
    breach_distance = site.sample_offset_distance("breach", 0.5)
    type2_peak_um = site.lerp_height(40, 150) * site.sample_uniform("type 2", 0.4, 1.2)
    type2_um = type2_peak_um * compute_dome(breach_distance / 0.85, 1.4)
    type2_um *= np.exp(0.2 * np.tanh(site.sample_noise("fibrin", 0.3)))
    section.insert_slab(Slab("IZ", "neovascular", type2_um, 0.8, LesionType.NEOVASCULAR), 0.15)
    side = 1 if site.sample_uniform("side") < 0.5 else -1
    srf_profile = compute_dome(np.hypot(site.x - side * 0.7, site.y) / 1.45, 1.3)
    srf_profile *= site.sample_uniform("pool", 0.6, 1.3)
    srf_um = site.lerp_height(70, 200) * srf_profile - 0.75 * (type1_um + type2_um)
    site.add_subretinal_fluid(np.maximum(srf_um, 0))
    extent = smoothstep(site.r, 1.9, 0.8)
    site.disrupt_photoreceptors(0.95 * extent)
    site.mottle_rpe(0.8 * extent)
    section.scale_density(1 - 0.5 * smoothstep(type2_um, 0, 70), "RPE")
    section.scale_density(1 + 1.5 * extent, "ONL")
    section.scale_thickness(0.7, "choroid")
    site.smooth_inner_surface(0.35)
    site.add_exudates("ONL", site.lerp_severity(30, 160), 1.6, 0.03, 1)
    exudation = max(site.severity + site.sample_uniform("cysts", -0.75, 0.05), 0)
    cyst_um = site.height_scale * 260 * exudation * compute_gaussian(breach_distance / 0.7)
    site.add_cysts("INL", cyst_um, 0.2)


def add_amd(site: LesionSite) -> None:
    """Add drusen, a shallow irregular RPE elevation, and a patch of atrophy."""
    elevation_um = site.lerp_severity(20, 60) * compute_dome(site.r / 1.3)
    elevation_um *= np.exp(0.4 * np.tanh(site.sample_noise("lift", 0.3)))
    elevation_um *= site.height_scale
    site.section.insert_slab(Slab("RPE", "neovascular", elevation_um, 0.6, LesionType.NEOVASCULAR))
    add_drusen(site)
    atrophy_distance = site.sample_offset_distance("atrophy", 1.3)
    atrophy = smoothstep(atrophy_distance / site.lerp_severity(0.25, 0.8), 1.15, 0.85)
    site.section.scale_thickness(1 - 0.85 * atrophy, *_PHOTORECEPTORS, "RPE")
    site.section.scale_thickness(1 - 0.4 * atrophy, "ONL")
    mask_um = np.where(atrophy > 0.5, 12.0, 0)
    site.section.embed_slab(Slab("choroid", "choroid", mask_um, 1, LesionType.ATROPHY), 0)
    site.disrupt_photoreceptors(0.5 * compute_gaussian(site.r / 1.2))
    site.smooth_inner_surface(0.6)
    site.add_exudates("ONL", site.lerp_severity(20, 90), 1.5, 0.03, 1)


def add_dme(site: LesionSite) -> None:
    diffuse = compute_gaussian(site.r / 1.35) * np.exp(0.15 * site.sample_noise("oedema", 0.6))
    central = compute_gaussian(site.r / 0.8)
    site.thicken_layers(diffuse, ONL=site.lerp_severity(10, 50), OPL=8, IPL=8)
    site.add_exudates("OPL", site.lerp_severity(60, 320), 2.3, 0.06, 2)
    site.add_cysts("ONL", site.lerp_height(70, 250) * (0.7 * central + 0.3 * diffuse), 0.3)
    site.add_cysts("INL", site.lerp_height(45, 125) * diffuse, 0.16)
    site.add_exudates("ONL", site.lerp_severity(40, 220), 2.2, 0.04, 1)
    srf_severity = max(site.severity + site.sample_uniform("pool", -0.9, -0.2), 0)
    srf_um = site.height_scale * 350 * srf_severity * compute_dome(site.r / 0.65, 1.2)
    site.add_subretinal_fluid(srf_um)
    site.disrupt_photoreceptors(site.lerp_severity(0.2, 0.6) * central)
    site.section.scale_density(1 - 0.4 * diffuse, "RNFL", "IZ")


def add_dr(site: LesionSite) -> None:
    """Add exudates, microaneurysms and a cotton-wool spot, with little fluid."""
    leakage = compute_gaussian(site.sample_offset_distance("leak", 1.2) / 0.9)
    site.thicken_layers(leakage, ONL=site.lerp_severity(10, 60), OPL=10)
    site.add_exudates("OPL", site.lerp_severity(80, 420), 2.4, 0.08, 4)
    site.add_exudates("ONL", site.lerp_severity(60, 300), 2.2, 0.05, 2)
    table = site.sample_domes("aneurysms", site.lerp_severity(20, 120), 2.6, (0.025, 0.06), 1)
    blood = 800 * site.height_scale * compute_dome_heights(site.x, site.y, table)
    site.section.embed_slab(Slab("IPL", "blood", blood, 1, LesionType.HAEMORRHAGE), 0.9)
    site.add_cysts("INL", site.lerp_height(10, 55) * leakage, 0.14)
    cotton_wool_x = np.copysign(1.8, site.sample_uniform("wool", -1, 1))
    cotton_wool = compute_gaussian(np.hypot(site.x - cotton_wool_x, site.y) / 0.3)
    site.thicken_layers(cotton_wool, RNFL=site.lerp_severity(0, 60))
    site.section.scale_thickness(np.exp(0.06 * site.sample_noise("disorder", 0.3)), "INL", "IPL")
    site.disrupt_photoreceptors(0.3 * leakage)


def add_csr(site: LesionSite) -> None:
    section = site.section
    profile = compute_dome(site.r / 2, 1.8) * (1 + 0.05 * site.sample_noise("blister", 0.9))
    fluid = site.lerp_height(110, 400) * profile
    detachment = smoothstep(fluid, 0, 50)
    ped_height_um = site.lerp_severity(0, 110) * max(site.sample_uniform("leak", -0.7, 1), 0)
    ped_distance = site.sample_offset_distance("leak place", 0.7)
    ped_um = site.height_scale * ped_height_um * compute_dome(ped_distance / 0.25, 0.9)
    site.add_subretinal_fluid(np.maximum(fluid - ped_um, 0))
    section.insert_slab(Slab("RPE", "fluid", ped_um, 3, LesionType.SUB_RPE_FLUID))
    # Detached outer segments elongate irregularly, since the RPE cannot phagocytose their tips.
    elongation = np.maximum(0.25 + 0.22 * site.sample_noise("shag", 0.035), -0.5)
    section.scale_thickness(1 + detachment * elongation, "OS")
    debris = 0.25 + 0.3 * np.tanh(site.sample_noise("debris", 0.07))
    section.scale_thickness(1 + detachment * debris, "IZ")
    section.scale_density(1 - 0.8 * detachment, "EZ")
    section.scale_thickness(1 - 0.25 * profile, "ONL")
    section.scale_thickness(1.4, "choroid")
    section.scale_density(1.7, "choroid")  # pachychoroid, which shadows its outer boundary
    site.smooth_inner_surface(0.15)


def add_macular_hole(site: LesionSite) -> None:
    """Add a full-thickness hole, with cystic edges that are elevated and overhang its base."""
    section = site.section
    min_radius = site.lerp_severity(0.1, 0.33)
    asymmetry = 0.1 * np.tanh(site.x) * site.sample_uniform("lopsided", -1, 1)
    edge_distance = (site.r - min_radius) * (1 + asymmetry)
    cuff = compute_gaussian(np.maximum(edge_distance - 0.22, 0) / 0.6)
    for layer in INNER_LAYERS:  # the hole's edges are the displaced walls of the foveal pit
        rim = np.quantile(section.thickness_um[layer], 0.6)
        section.thickness_um[layer] += 0.6 * cuff * np.maximum(rim - section.thickness_um[layer], 0)
    site.add_cysts("ONL", site.lerp_height(70, 170) * cuff, 0.17)
    site.add_cysts("INL", site.lerp_height(35, 80) * cuff, 0.13)
    site.disrupt_photoreceptors(smoothstep(edge_distance, 0.55, 0.2))
    undercut = site.lerp_severity(0.2, 0.36)
    taper = compute_dome(np.minimum(edge_distance / 0.32 - 1, 0), 0.5)
    section.scale_with_inclusions(taper, *NEUROSENSORY_LAYERS)
    section.scale_with_inclusions(0.5 + 0.5 * smoothstep(edge_distance, -0.05, undercut), "ONL")
    gap = site.lerp_height(180, 300) * (1 - np.clip(edge_distance / undercut, 0, 1) ** 0.65)
    section.insert_slab(Slab("IZ", "vitreous", gap, 1, LesionType.HOLE))
    site.mottle_rpe(0.5 * smoothstep(edge_distance, undercut, 0))


def add_epiretinal_membrane(site: LesionSite) -> None:
    """Add a contracted membrane that folds the inner retina and flattens the foveal pit."""
    section = site.section
    traction = compute_gaussian(site.r / 1.3)
    for layer in INNER_LAYERS[1:]:
        rim = np.quantile(section.thickness_um[layer], 0.75)
        deficit_um = np.maximum(rim - section.thickness_um[layer], 0)
        section.thickness_um[layer] += site.lerp_severity(0.5, 1) * traction * deficit_um
    site.thicken_layers(
        traction,
        ONL=site.lerp_severity(15, 90),
        INL=site.lerp_severity(5, 35),
        IPL=site.lerp_severity(0, 20),
    )
    site.thicken_layers(compute_gaussian(site.r / 0.35), ONL=site.lerp_severity(0, 50))
    coverage = smoothstep(site.r, 2.6, 2.1)
    fold_profile = smoothstep(site.sample_noise("folds", 0.1), -0.2, 1.6)
    folds = site.lerp_height(12, 45) * coverage * fold_profile
    site.thicken_layers(coverage, RNFL=6, GCL=site.lerp_severity(4, 16))
    section.compress_layers(folds, "RNFL", "GCL", "IPL", max_fraction=0.5)
    section.insert_slab(Slab("vitreous", "membrane", 9 * coverage, 1, LesionType.MEMBRANE))
    section.insert_slab(Slab("vitreous", "vitreous", folds))


_PATHOLOGY_MODELS: dict[Pathology, Callable[[LesionSite], None]] = {
    Pathology.DRUSEN: add_drusen,
    Pathology.CNV: add_cnv,
    Pathology.AMD: add_amd,
    Pathology.DME: add_dme,
    Pathology.DR: add_dr,
    Pathology.CSR: add_csr,
    Pathology.MH: add_macular_hole,
    Pathology.OTHER: add_epiretinal_membrane,
}


def add_pathology(section: Section, pathology: Pathology, lesion: LesionParameters) -> None:
    if pathology != Pathology.NORMAL:
        _PATHOLOGY_MODELS[pathology](LesionSite(section, lesion))
