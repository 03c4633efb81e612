"""Random combinations of lesions, far more varied than the phantom's named pathologies."""

from dataclasses import dataclass, field

import numpy as np

from octviewer.phantom.anatomy import INNER_LAYERS
from octviewer.phantom.lesions import (
    LesionSite,
    add_csr,
    add_drusen,
    add_epiretinal_membrane,
    add_macular_hole,
)
from octviewer.phantom.parameters import LesionParameters
from octviewer.phantom.section import LesionType, Section, Slab
from octviewer.phantom.shapes import compute_dome, compute_gaussian, smoothstep

_PHOTORECEPTOR_LAYERS = ("ELM", "MZ", "EZ", "OS", "IZ")


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass
class RandomLesions:
    """Adds lesions to `section`. Cysts are not slabs, so only their envelopes are recorded."""

    section: Section
    rng: np.random.Generator
    cyst_envelopes: list[tuple[str, np.ndarray]] = field(default_factory=list)
    """A layer, and the relative cyst density in each column."""

    def __post_init__(self) -> None:
        self.disorganization = np.zeros_like(self.section.x_mm)
        """From 0 to 1 in each column: the loss of contrast between layers."""

    def add_random_disease(self) -> None:
        diseases = {
            self._add_neovascular_amd: 0.44,
            self._add_edema: 0.2,
            self._add_dry_amd: 0.12,
            self._add_serous_detachment: 0.04,
            self._add_macular_hole: 0.04,
            self._add_membrane: 0.04,
            lambda: None: 0.12,
        }
        list(diseases)[self.rng.choice(len(diseases), p=list(diseases.values()))]()

    def _add_neovascular_amd(self) -> None:
        rng, section = self.rng, self.section
        center_mm = rng.normal(0, 0.8)
        site = self._create_site(center_mm)
        if rng.random() < 0.3:
            add_drusen(self._create_site(rng.normal(0, 1)))
        ped_um = np.zeros_like(section.x_mm)
        for index in range(rng.choice(4, p=[0.08, 0.52, 0.27, 0.13])):
            ped_um += self._add_ped(center_mm + index * rng.normal(0, 0.9), ped_um)
        shrm_um = self._sample_shrm(center_mm + rng.normal(0, 0.6), ped_um) * rng.integers(2)
        for _ in range(rng.choice(3, p=[0.3, 0.45, 0.25])):
            self._add_srf(center_mm + rng.normal(0, 1), ped_um + shrm_um)
        self._add_shrm(shrm_um)  # inserted last, so it lies below the fluid
        extent = np.maximum(
            compute_gaussian(site.r / rng.uniform(0.8, 2.2)), smoothstep(ped_um + shrm_um, 0, 50)
        )
        site.disrupt_photoreceptors(rng.uniform(0.2, 1.1) * extent)
        site.mottle_rpe(rng.uniform(0.3, 2) * extent)
        section.scale_thickness(1 - rng.uniform(0, 0.7) * extent, "ONL")
        section.scale_thickness(1 - rng.uniform(0, 0.8) * extent, *_PHOTORECEPTOR_LAYERS)
        section.scale_density(1 + rng.uniform(0, 2) * extent, "ONL")
        section.scale_density(1 - rng.uniform(0, 0.6) * extent, "RPE")
        section.scale_density(1 - rng.uniform(0.3, 1) * smoothstep(ped_um, 0, 30), "BM")
        self.disorganization += rng.uniform(0, 0.9) * extent
        if rng.random() < 0.25:
            self._add_atrophy()
        site.smooth_inner_surface(rng.uniform(0.1, 0.5))
        if rng.random() < 0.45:
            self._add_cystoid_edema(center_mm + rng.normal(0, 0.6), rng.uniform(0.1, 0.9))

    def _add_ped(self, center_mm: float, existing_um: np.ndarray) -> np.ndarray:
        rng = self.rng
        radius_mm = sample_log_uniform(rng, 0.25, 2.6)
        height_um = np.clip(radius_mm * sample_log_uniform(rng, 30, 420), 18, 560)
        is_serous = rng.random() < 0.2 + height_um / 900
        roughness = rng.uniform(0, 0.12) if is_serous else rng.uniform(0.1, 0.6)
        profile = self._sample_mound(center_mm, radius_mm, roughness, rng.uniform(0.55, 1.6))
        thickness_um = np.maximum(height_um * profile - existing_um, 0)
        tissue_fraction = np.clip(rng.uniform(0.3, 2) + 0.2 * self._sample_noise(0.4), 0, 1)
        if is_serous:
            adherent_um = np.maximum(rng.uniform(-40, 60) + 25 * self._sample_noise(0.4), 0)
            tissue_fraction = np.minimum(adherent_um / (thickness_um + 1), 1)
        tissue_density = sample_log_uniform(rng, 0.25, 1.8) * np.exp(0.2 * self._sample_noise(0.3))
        fillings = (
            ("neovascular", tissue_fraction, tissue_density),
            ("fluid", 1 - tissue_fraction, sample_log_uniform(rng, 1, 120)),
        )
        for material, fraction, density in fillings:
            slab = Slab("RPE", material, thickness_um * fraction, density, LesionType.SUB_RPE_FLUID)
            self.section.insert_slab(slab)
        return thickness_um

    def _sample_shrm(self, center_mm: float, ped_um: np.ndarray) -> np.ndarray:
        rng = self.rng
        radius_mm = sample_log_uniform(rng, 0.2, 1.8)
        height_um = np.clip(radius_mm * sample_log_uniform(rng, 50, 330), 20, 380)
        profile = self._sample_mound(
            center_mm, radius_mm, rng.uniform(0.05, 0.5), rng.uniform(0.7, 2)
        )
        return np.maximum(height_um * profile - rng.uniform(0, 0.5) * ped_um, 0)

    def _add_shrm(self, thickness_um: np.ndarray) -> None:
        rng = self.rng
        density = sample_log_uniform(rng, 0.3, 2.2) * np.exp(0.25 * self._sample_noise(0.25))
        slab = Slab("IZ", "neovascular", thickness_um, density, LesionType.NEOVASCULAR)
        self.section.insert_slab(slab, 0)
        covered = smoothstep(thickness_um, 0, 50)
        self.section.scale_density(1 - rng.uniform(0, 0.7) * covered, "RPE", "IZ")
        self.section.scale_thickness(1 - rng.uniform(0, 0.9) * covered, *_PHOTORECEPTOR_LAYERS)

    def _add_srf(self, center_mm: float, elevation_um: np.ndarray) -> None:
        rng = self.rng
        radius_mm = sample_log_uniform(rng, 0.25, 2.6)
        height_um = np.clip(radius_mm * sample_log_uniform(rng, 35, 260), 20, 420)
        profile = self._sample_mound(center_mm, radius_mm, rng.uniform(0, 0.2), rng.uniform(0.8, 2))
        thickness_um = np.maximum(height_um * profile - rng.uniform(0.4, 1) * elevation_um, 0)
        density = sample_log_uniform(rng, 1, 45)
        slab = Slab("IZ", "fluid", thickness_um, density, LesionType.SUBRETINAL_FLUID)
        self.section.insert_slab(slab, 0)
        detached = smoothstep(thickness_um, 0, 40)
        elongation = rng.uniform(0, 1.2) + rng.uniform(0, 0.6) * self._sample_noise(0.04)
        self.section.scale_thickness(1 + detached * np.maximum(elongation, -0.6), "OS")
        self.section.scale_density(1 - rng.uniform(0, 0.8) * detached, "EZ", "IZ")

    def _add_edema(self) -> None:
        rng = self.rng
        center_mm = rng.normal(0, 0.7)
        severity = rng.uniform(0.05, 1.3)
        self._add_cystoid_edema(center_mm, severity)
        if rng.random() < 0.4:
            self._add_cystoid_edema(rng.normal(0, 1.6), rng.uniform(0.05, 0.6))
        site = self._create_site(center_mm)
        extent = compute_gaussian(site.r / rng.uniform(0.7, 2))
        site.disrupt_photoreceptors(rng.uniform(0, 0.9) * extent)
        site.thicken_layers(extent, ONL=rng.uniform(0, 50), IPL=rng.uniform(0, 20))
        self.disorganization += rng.uniform(0, 0.8) * extent
        if rng.random() < 0.3 * severity:
            self._add_srf(center_mm, np.zeros_like(extent))
        if rng.random() < 0.15:
            self._add_membrane()

    def _add_cystoid_edema(self, center_mm: float, severity: float) -> None:
        rng = self.rng
        distance_mm = self.section.x_mm - center_mm
        for layer, max_swelling_um, probability in (("ONL", 300, 0.75), ("INL", 170, 0.8)):
            if rng.random() > probability:
                continue
            radius_mm = sample_log_uniform(rng, 0.3, 1.2) * (0.6 + severity)
            envelope = compute_gaussian((distance_mm - rng.normal(0, 0.2)) / radius_mm)
            swelling_um = max_swelling_um * severity * rng.uniform(0.3, 1.2) * envelope
            swelling_um *= np.exp(0.12 * self._sample_noise(0.5))
            self.section.thickness_um[layer] = self.section.thickness_um[layer] + swelling_um
            self.section.scale_density(1 + rng.uniform(0, 2.2) * envelope, layer)
            if rng.random() < 0.93:
                self.cyst_envelopes.append((layer, envelope))

    def _add_dry_amd(self) -> None:
        site = self._create_site(self.rng.normal(0, 0.8))
        add_drusen(site)
        if self.rng.random() < 0.35:
            self._add_atrophy()
        self.section.scale_density(self.rng.uniform(0.3, 1.2), "BM")

    def _add_atrophy(self) -> None:
        rng = self.rng
        distance_mm = np.abs(self.section.x_mm - rng.normal(0, 1.2))
        loss = smoothstep(distance_mm / sample_log_uniform(rng, 0.2, 1.8), 1.15, 0.85)
        self.section.scale_thickness(1 - rng.uniform(0.8, 1) * loss, *_PHOTORECEPTOR_LAYERS)
        self.section.scale_thickness(1 - rng.uniform(0.5, 0.95) * loss, "RPE")
        self.section.scale_thickness(1 - rng.uniform(0.3, 0.95) * loss, "ONL")

    def _add_serous_detachment(self) -> None:
        add_csr(self._create_site(self.rng.normal(0, 0.6)))

    def _add_macular_hole(self) -> None:
        add_macular_hole(self._create_site(0))

    def _add_membrane(self) -> None:
        add_epiretinal_membrane(self._create_site(self.rng.normal(0, 0.4)))
        self.section.scale_thickness(np.exp(0.08 * self._sample_noise(0.3)), *INNER_LAYERS)

    def _create_site(self, center_mm: float) -> LesionSite:
        size = sample_log_uniform(self.rng, 0.6, 1.6)
        lesion = LesionParameters(size, self.rng.random(), center_mm, self.section.y_mm)
        return LesionSite(self.section, lesion)

    def _sample_mound(
        self, center_mm: float, radius_mm: float, roughness: float, power: float
    ) -> np.ndarray:
        offset = (self.section.x_mm - center_mm) / radius_mm
        skewed = offset + self.rng.uniform(-0.35, 0.35) * compute_dome(offset)
        undulation = np.tanh(self._sample_noise(self.rng.uniform(0.2, 0.7)))
        undulation += 0.25 * self._sample_noise(0.1)
        return compute_dome(skewed, power) * np.exp(roughness * undulation)

    def _sample_noise(self, size_mm: float) -> np.ndarray:
        return self.section.sample_noise(str(self.rng.integers(2**31)), size_mm)
