"""Anatomy, pathologies, volumes, and the renderer's cache."""

import numpy as np
import pytest

from octviewer.core.resources import list_shipped
from octviewer.phantom.parameters import (
    PARAMETERS,
    Pathology,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer, Stage
from octviewer.phantom.sampling import sample_eye, sample_eyes
from octviewer.phantom.volumes import get_volume_bscans, render_fundus
from tests.phantom.measurements import count_predictions

SMALL = replace_parameters(PhantomParameters(), {"rows": 128, "columns": 128, "axial_um": 14})
LESION_TYPES = {
    "DRUSEN": "drusen",
    "CNV": "neovascular",
    "AMD": "atrophy",
    "DME": "intraretinal_fluid",
    "DR": "exudate",
    "CSR": "subretinal_fluid",
    "MH": "hole",
    "OTHER": "membrane",
}


def render_ground_truth(values):
    return Renderer().render_ground_truth(replace_parameters(PhantomParameters(), values))


def measure_thickness_um(values):
    boundaries = render_ground_truth(values).boundaries
    return (boundaries["choroid"] - boundaries["RNFL"]) * 3.87


def test_anatomy_normal_has_foveal_pit_and_thicker_nasal_rnfl():
    thickness = measure_thickness_um({})
    assert 200 < thickness[256] < 250
    assert 310 < thickness[360] < 360
    for side, nasal, temporal in (("OD", 490, 20), ("OS", 20, 490)):
        boundaries = render_ground_truth({"side": side}).boundaries
        rnfl_rows = boundaries["GCL"] - boundaries["RNFL"]
        assert rnfl_rows[nasal] > 2 * rnfl_rows[temporal]
    assert not render_ground_truth({}).masks["any"].any()


@pytest.mark.parametrize(("pathology", "lesion_type"), LESION_TYPES.items())
def test_lesion_mask_follows_size_severity_and_position(pathology, lesion_type):
    def render_mask(**lesion):
        return render_ground_truth({"pathology": pathology, "size": 0.6} | lesion).masks[
            lesion_type
        ]

    def find_center_column(pixels):
        return np.nonzero(pixels)[1].mean()

    assert render_mask(size=1).sum() > render_mask().sum()
    assert find_center_column(render_mask(**{"lesion.x_mm": 0.6})) - find_center_column(
        render_mask()
    ) == pytest.approx(51, abs=20)
    mild, severe = (
        render_ground_truth({"pathology": pathology, "severity": level}) for level in (0.1, 0.9)
    )
    if pathology == "OTHER":  # the membrane stays thin, and the retina swells
        assert severe.boundaries["RNFL"].mean() < mild.boundaries["RNFL"].mean() - 3
    else:
        assert severe.masks["any"].sum() > 1.3 * mild.masks["any"].sum()


@pytest.mark.parametrize("pathology", ["DME", "CSR", "CNV"])
def test_fluid_mask_covers_hyporeflective_pixels(pathology):
    phantom, renderer = (
        replace_parameters(PhantomParameters(), {"pathology": pathology}),
        Renderer(),
    )
    image, ground_truth = renderer.render_image(phantom), renderer.render_ground_truth(phantom)
    rows = np.arange(496)[:, None]
    retina = (rows > ground_truth.boundaries["RNFL"]) & (rows < ground_truth.boundaries["BM"])
    assert (
        image[ground_truth.masks["fluid"]].mean()
        < 0.5 * image[retina & ~ground_truth.masks["any"]].mean()
    )


def test_macular_hole_is_full_thickness():
    boundaries = render_ground_truth({"pathology": "MH"}).boundaries
    assert boundaries["RNFL"][256] == boundaries["RPE"][256]


@pytest.mark.parametrize("pathology", Pathology)
def test_render_stage_adjacent_bscans_are_continuous(pathology):
    eye = sample_eye(replace_parameters(SMALL, {"pathology": pathology}), 3)
    renderer = Renderer()
    for y_mm in (-1.3, -0.002, 0.6):
        first, second = (
            renderer.render_stage(
                replace_parameters(eye, {"slice_y_mm": y_mm + step}), Stage.REFRACTION
            )
            for step in (0, 0.004)
        )
        assert np.abs(first - second).sum() < 0.08 * first.sum()


def test_render_fundus_vessels_match_bscans():
    eye = replace_parameters(SMALL, {"columns": 96})
    fundus, renderer = render_fundus(eye, 96), Renderer()
    blood = []
    for bscan in get_volume_bscans(eye, 96):
        stack = renderer.get_slab_stack(bscan)
        blood.append(stack.thickness_um[[s.material == "blood" for s in stack.slabs]][0] > 40)
    blood = np.array(blood)
    assert 0.01 < blood.mean() < 0.1
    assert fundus[blood].mean() < 0.8 * fundus[~blood].mean()


def test_sample_eyes_same_seed_repeats_and_keeps_fixed_keys():
    eyes = list(sample_eyes(SMALL, 4, 7, fixed_keys={"pose.tilt_deg"}))
    assert eyes[:2] == list(sample_eyes(SMALL, 2, 7, fixed_keys={"pose.tilt_deg"}))
    assert {eye.pose.tilt_deg for eye in eyes} == {0}
    assert len({eye.pose.depth_um for eye in eyes}) == 4
    assert sample_eye(load_preset("paper"), 1).layers == load_preset("paper").layers


def test_renderer_any_parameter_changed_matches_uncached_render():
    """Each parameter is set to both ends of its range, on a renderer with a warm cache."""
    base = replace_parameters(SMALL, {"curve": "log", "frames": 2, "vitreous.mu_s_per_mm": 0.05})
    pathology_by_material = {
        "drusen": "DRUSEN",
        "membrane": "OTHER",
        "blood": "DR",
        "exudate": "DR",
    }
    renderer = Renderer()
    for key, parameter in PARAMETERS.items():
        if key.startswith("variation") or key in ("scan.rows", "scan.columns"):
            continue
        phantom = replace_parameters(
            base, {"pathology": pathology_by_material.get([*key.split("."), ""][1], "CNV")}
        )
        low, high = (
            replace_parameters(phantom, {key: v})
            for v in [*parameter.choices][:2] or (parameter.minimum, parameter.maximum)
        )
        first, second = renderer.render_image(low), renderer.render_image(high)
        assert (first != second).any() or (first != renderer.render_image(phantom)).any(), key
        if not key.startswith(("layers", "materials")) or ".RPE." in key or ".fluid." in key:
            np.testing.assert_array_equal(second, Renderer().render_image(high), key)


def test_renderer_unaffected_stages_are_reused():
    renderer = Renderer()
    speckle, signal = renderer.render_speckle(SMALL), renderer.render_stage(SMALL, Stage.PSF)
    assert (
        renderer.render_stage(replace_parameters(SMALL, {"snr_db": 30, "white_db": 5}), Stage.PSF)
        is signal
    )
    assert (
        renderer.render_speckle(replace_parameters(SMALL, {"tilt_deg": 3, "RPE.index": 1.5}))
        is speckle
    )
    averaged, reseeded = (
        renderer.render_speckle(replace_parameters(SMALL, {key: 20})) for key in ("frames", "take")
    )
    assert np.corrcoef(speckle.ravel(), averaged.ravel())[0, 1] > 0.99
    assert abs(np.corrcoef(speckle.ravel(), reseeded.ravel())[0, 1]) < 0.05


def test_render_stage_image_each_stage_differs():
    renderer = Renderer()
    images = {renderer.render_stage_image(SMALL, stage).tobytes() for stage in Stage}
    assert len(images) == 5


@pytest.mark.filterwarnings("error")
def test_renderer_extreme_values_give_finite_image_and_ordered_boundaries():
    rng, renderer = np.random.default_rng(0), Renderer()
    presets = [
        replace_parameters(load_preset(name), {"rows": 64, "columns": 64})
        for name in list_shipped("preset")
    ]
    keys = [
        key
        for key, parameter in PARAMETERS.items()
        if parameter.has_closed_range and not parameter.is_integer
    ]
    for trial in range(90):
        parameters = (PARAMETERS[key] for key in rng.choice(keys, 50))
        values = {
            parameter.key: rng.choice([parameter.minimum, parameter.maximum])
            for parameter in parameters
        }
        phantom = replace_parameters(
            presets[trial % 5], values | {"pathology": list(Pathology)[trial % 9]}
        )
        assert np.isfinite(renderer.render_intensity(phantom)).all()
        assert renderer.render_image(phantom).shape == (64, 64)
        assert (
            np.diff(list(renderer.render_ground_truth(phantom).boundaries.values()), axis=0).min()
            > -0.01
        )


def test_shipped_model_simulated_pathologies_mostly_correct(classifier):
    labels = ["NORMAL", "DRUSEN", "CNV", "DME", "CSR", "MH"]
    correct_counts = [
        count_predictions(classifier, PhantomParameters(), label, 3, seed=1)[label]
        for label in labels
    ]
    assert sum(correct_counts) >= 13, dict(zip(labels, correct_counts, strict=True))
