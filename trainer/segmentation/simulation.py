"""Simulated training B-scans with exact masks: the phantom under domain randomization."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.phantom.parameters import MAX_SEED, PhantomParameters, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eye
from octviewer.phantom.section import LAYERS, LesionType, Slab
from octviewer.phantom.texture import generate_texture
from octviewer.phantom.tissue import (
    SlabStack,
    TissueMaps,
    build_section,
    build_slab_stack,
    rasterize_tissue,
)
from octviewer.segmentation.classes import SegmentationClass as Class
from octviewer.segmentation.preprocessing import flatten_bscan
from trainer.segmentation.random_lesions import RandomLesions, sample_log_uniform
from trainer.segmentation.targets import IRF, NOT_IRF, Target, flatten_target

_PRESETS = [load_preset(name) for name in ("spectralis", "spectralis", "cirrus", "optovue")]
_LAYER_CLASSES = {
    "vitreous": Class.VITREOUS,
    "RNFL": Class.RNFL,
    **dict.fromkeys(("GCL", "IPL"), Class.GCL_IPL),
    "INL": Class.INL,
    "OPL": Class.OPL,
    **dict.fromkeys(("ONL", "ELM", "MZ"), Class.ONL),
    **dict.fromkeys(("EZ", "OS"), Class.PHOTORECEPTORS),
    **dict.fromkeys(("IZ", "RPE", "BM"), Class.RPE),
    **dict.fromkeys(("choroid", "sclera"), Class.CHOROID),
}


def simulate_sample(seed: int) -> tuple[UInt8Array, Target]:
    """Return a network input and its target. They depend on `seed` alone."""
    rng = np.random.default_rng(seed)
    phantom = _sample_phantom(rng)
    scan, pose = phantom.scan, phantom.pose
    line = scan.columns, scan.width_mm, pose.fovea_x_mm, pose.slice_y_mm
    thickness_um = {name: getattr(phantom.layers, name).thickness_um for name in LAYERS}
    section = build_section(
        line, phantom.seed, phantom.eye, thickness_um, phantom.pathology, phantom.lesion
    )
    for name in LAYERS:
        section.scale_density(np.exp(rng.normal(0, 0.25)), name)
        section.scale_thickness(np.exp(rng.normal(0, 0.12)), name)
    section.scale_thickness(sample_log_uniform(rng, 0.35, 1.4), "choroid")
    lesions = RandomLesions(section, rng)
    lesions.add_random_disease()
    stack = build_slab_stack(section, phantom.layers, phantom.materials, phantom.eye.pigment, pose)
    texture = generate_texture(phantom.seed, pose.slice_y_mm) * np.float32(rng.uniform(0.6, 1.5))
    tissue = rasterize_tissue(stack, scan, texture, phantom.optics.specular)

    bottoms = stack.compute_bottom_depths_um(scan.reference_index) / scan.axial_um
    classes = _rasterize_classes(stack, bottoms, scan.rows)
    painter = _TissuePainter(tissue, classes, phantom, rng)
    painter.add_texture(np.clip(lesions.disorganization, 0, 0.9))
    is_irf = _rasterize_slab_cysts(stack, bottoms, scan.rows)
    for layer, envelope in lesions.cyst_envelopes:
        is_irf |= painter.add_cysts(Class[layer], envelope)
    painter.add_hyperreflective_foci(lesions.disorganization)
    painter.add_vitreous_opacities()
    painter.add_deep_attenuation()

    image, roi = flatten_bscan(_TissueRenderer(tissue).render_image(phantom))
    target = (1 << classes.astype(np.int16)) | np.where(is_irf, IRF, NOT_IRF).astype(np.int16)
    return image, flatten_target(target, roi)


def _sample_phantom(rng: np.random.Generator) -> PhantomParameters:
    preset = _PRESETS[rng.integers(len(_PRESETS))]
    phantom = sample_eye(preset, int(rng.integers(MAX_SEED)))
    snr_db = phantom.noise.snr_db + rng.uniform(-6, 4)
    values: dict[str, object] = {
        "scan.rows": 496,
        "scan.columns": 512,
        "scan.axial_um": rng.uniform(3.4, 4),
        "scan.width_mm": rng.choice([6, rng.uniform(4.4, 9.5)]),
        "pose.depth_um": rng.uniform(950, 1300),
        "pose.slice_y_mm": rng.choice([rng.normal(0, 0.15), rng.uniform(-3, 3)]),
        "pose.fovea_x_mm": rng.uniform(-0.8, 0.8),
        "optics.specular": rng.uniform(0.2, 1),
        "optics.axial_fwhm_um": sample_log_uniform(rng, 5, 13),
        "optics.lateral_fwhm_um": sample_log_uniform(rng, 12, 32),
        "noise.frames": sample_log_uniform(rng, 1, 30),
        "noise.snr_db": snr_db,
        "materials.fluid.anisotropy": 0.93,
        "materials.fluid.mu_s_per_mm": 0.008,
    }
    if rng.random() < 0.35:
        values["display.curve"] = "log"
        values["display.range_db"] = min(phantom.display.white_db + snr_db + rng.uniform(-3, 8), 50)
        values["display.floor_removed"] = 0
        values["noise.fall_db_per_mm"] = rng.uniform(0, 2)
    return replace_parameters(phantom, values)


def _classify_slab(slab: Slab) -> Class:
    if slab.lesion_type and slab.layer == "RPE":
        return Class.PED
    if slab.lesion_type and slab.layer == "IZ":
        return Class.SHRM if slab.lesion_type == LesionType.NEOVASCULAR else Class.SRF
    return _LAYER_CLASSES[slab.layer]


def _rasterize_classes(stack: SlabStack, bottoms: np.ndarray, row_count: int) -> UInt8Array:
    """`bottoms` holds the row of each slab's lower edge in each column."""
    slab_classes = np.array([_classify_slab(slab) for slab in stack.slabs], np.uint8)
    classes = np.repeat(slab_classes[:, None], bottoms.shape[1], axis=1)

    def has_class(*members: Class) -> BoolArray:
        return stack.thickness_um[np.isin(slab_classes, members)].sum(axis=0) > 1

    # The part of the interdigitation zone above a subretinal slab is detached from the RPE.
    first_iz = stack.find_first_slab("IZ")
    classes[first_iz, has_class(Class.SRF, Class.SHRM)] = Class.PHOTORECEPTORS
    classes[stack.find_first_slab("BM"), has_class(Class.PED)] = Class.PED
    is_hole = ~has_class(Class.ONL, Class.INL, Class.GCL_IPL, Class.RNFL)
    classes[(classes == Class.SRF) & is_hole] = Class.VITREOUS

    edges = np.clip(np.rint(bottoms), 0, row_count).astype(np.intp)
    edges[-1] = row_count
    run_lengths = np.diff(np.maximum.accumulate(edges), axis=0, prepend=0)
    return np.repeat(classes.T, run_lengths.T.ravel()).reshape(-1, row_count).T.copy()


def _rasterize_slab_cysts(stack: SlabStack, bottoms: np.ndarray, row_count: int) -> BoolArray:
    rows = np.arange(row_count)[:, None] + 0.5
    is_irf = np.zeros((row_count, bottoms.shape[1]), bool)
    for index, slab in enumerate(stack.slabs):
        if slab.lesion_type == LesionType.INTRARETINAL_FLUID:
            is_irf |= (bottoms[index - 1] <= rows) & (rows < bottoms[index])
    return is_irf


class _TissuePainter:
    """Adds, in place, the structures that a stack of slabs cannot represent."""

    def __init__(
        self,
        tissue: TissueMaps,
        classes: UInt8Array,
        phantom: PhantomParameters,
        rng: np.random.Generator,
    ) -> None:
        self._attenuation, self._backscatter = tissue.mu_per_mm, tissue.backscatter_per_mm
        self._classes, self._scan, self._rng = classes, phantom.scan, rng

    def add_texture(self, disorganization: np.ndarray) -> None:
        """Blur the layers where they are disorganized, and make lesions heterogeneous."""
        rng, classes = self._rng, self._classes
        is_inner = (classes > Class.RNFL) & (classes < Class.SRF)
        weights = is_inner.astype(np.float32)
        kernel = (5, int(rng.integers(7, 25)))
        mean = cv2.blur(self._backscatter * weights, kernel) / (cv2.blur(weights, kernel) + 1e-6)
        self._backscatter += (mean - self._backscatter) * weights * disorganization
        contrast = np.zeros(len(Class), np.float32)
        contrast[[Class.SRF, Class.SHRM, Class.PED, Class.CHOROID]] = rng.uniform(0, 0.6, 4)
        contrast = contrast[classes] + weights * (rng.uniform(0, 0.5) * disorganization)
        noise = self._sample_noise(rng.uniform(3, 9), rng.uniform(4, 30))
        self._backscatter *= np.exp(contrast * noise)

    def add_cysts(self, layer: Class, envelope: np.ndarray) -> BoolArray:
        """Draw overlapping ellipses with septa between them, and return their mask."""
        rng = self._rng
        top = self._find_top(layer)
        thickness = self._find_top(Class(layer + 1)) - top
        cysts = np.zeros(self._classes.shape, np.uint8)
        aspect = self._scan.axial_um / self._scan.lateral_um
        count = int(envelope.sum() * sample_log_uniform(rng, 0.02, 0.3)) + 1
        probabilities = envelope**2 + 1e-9
        columns = rng.choice(len(envelope), count, p=probabilities / probabilities.sum())
        sizes = rng.uniform(0.25, 0.6) * rng.uniform(rng.uniform(0.2, 0.8), 1, count)
        elongation = sample_log_uniform(rng, 0.5, 1.8)
        for index in rng.permutation(count) if rng.random() < 0.5 else np.argsort(sizes):
            x, size = columns[index], sizes[index]
            radius_y = size * thickness[x] * (0.4 + 0.6 * envelope[x])
            radius_x = 1 + radius_y * aspect * elongation * rng.uniform(0.6, 1.4)
            y = top[x] + thickness[x] * (0.47 + (0.5 - size) * rng.uniform(-0.8, 0.8))
            angle = rng.normal(0, 7)
            for septum_px, value in ((rng.uniform(0.3, 2.2), 0), (0, 1)):
                axes = 2 * (radius_x + septum_px), 2 * (radius_y + septum_px)
                cv2.ellipse(cysts, ((float(x), float(y)), axes, angle), value, -1)
        grid: np.ndarray = np.indices(cysts.shape, np.float32)
        rows, grid_columns = grid
        roughness = rng.uniform(0.4, 1.8)
        grid_columns += roughness * self._sample_noise(12, 8)
        rows += 1.5 * roughness * self._sample_noise(12, 8)
        is_cyst = cv2.remap(cysts, grid_columns, rows, cv2.INTER_NEAREST) > 0
        is_cyst &= (self._classes >= Class.GCL_IPL) & (self._classes <= Class.ONL)
        is_cyst &= rows > self._find_top(Class.RNFL) + 5
        if is_cyst.any():
            level = np.median(self._backscatter[is_cyst]) * sample_log_uniform(rng, 0.02, 0.4)
            self._backscatter[is_cyst] = level * np.exp(0.4 * self._sample_noise(25, 14)[is_cyst])
            self._attenuation[is_cyst] *= rng.uniform(0, 0.6)
        return is_cyst

    def add_hyperreflective_foci(self, density: np.ndarray) -> None:
        """Exudates and migrated pigment, whose shadows must not be mistaken for fluid."""
        rng = self._rng
        if not density.any() or rng.random() < 0.4:
            return
        foci = np.zeros(self._classes.shape, np.uint8)
        top, bottom = self._find_top(Class.INL), self._find_top(Class.SRF)
        count = int(sample_log_uniform(rng, 2, 70))
        max_size_px = sample_log_uniform(rng, 3, 14)
        for x in rng.choice(len(density), count, p=density / density.sum()):
            size = sample_log_uniform(rng, 1.5, max_size_px)
            center = float(x), top[x] + (bottom[x] - top[x]) * rng.random()
            cv2.ellipse(foci, (center, (size * rng.uniform(0.5, 1.2), 1.3 * size), 0), 1, -1)
        is_focus = (foci > 0) & (self._classes < Class.SRF) & (self._classes > Class.VITREOUS)
        self._backscatter[is_focus] = sample_log_uniform(rng, 0.1, 0.7)
        self._attenuation[is_focus] = sample_log_uniform(rng, 3, 25)

    def add_vitreous_opacities(self) -> None:
        """Haze, floaters and a detached posterior hyaloid."""
        rng = self._rng
        is_vitreous = self._classes == Class.VITREOUS
        opacity = np.zeros_like(self._backscatter)
        if rng.random() < 0.3:
            opacity += sample_log_uniform(rng, 2e-5, 4e-4) * np.exp(self._sample_noise(30, 50))
        if rng.random() < 0.3:
            ilm = cv2.blur(self._find_top(Class.RNFL)[None].astype(np.float32), (61, 1))[0]
            gap = sample_log_uniform(rng, 5, 70) * (1 + 0.6 * self._sample_noise(1000, 130)[0])
            distance = np.arange(len(opacity))[:, None] - (ilm - gap)
            membrane = np.exp(-np.minimum((distance / rng.uniform(0.6, 2)) ** 2, 30))
            reflectivity = sample_log_uniform(rng, 0.004, 0.08)
            opacity += reflectivity * membrane * np.exp(0.6 * self._sample_noise(1000, 25))
        self._backscatter += opacity * is_vitreous

    def add_deep_attenuation(self) -> None:
        """In many real scans little signal returns from below the RPE, and BM is invisible."""
        for member, max_per_mm in ((Class.PED, 5), (Class.CHOROID, 6)):
            extra_per_mm = max(self._rng.uniform(-0.3, 1), 0) * max_per_mm
            self._attenuation[self._classes == member] += extra_per_mm

    def _find_top(self, member: Class) -> np.ndarray:
        return np.count_nonzero(self._classes < member, axis=0)

    def _sample_noise(self, cell_rows: float, cell_columns: float) -> Float32Array:
        rows, columns = self._classes.shape
        shape = int(rows / cell_rows) + 1, int(columns / cell_columns) + 1
        lattice = self._rng.standard_normal(shape, np.float32)
        return np.asarray(cv2.resize(lattice, (columns, rows), interpolation=cv2.INTER_CUBIC))


class _TissueRenderer(Renderer):
    """Applies the phantom's optics, noise and display to the given tissue maps."""

    def __init__(self, tissue: TissueMaps) -> None:
        super().__init__()
        self._tissue = tissue

    def _get_tissue_maps(self, phantom: PhantomParameters, **_: bool) -> TissueMaps:
        return self._tissue
