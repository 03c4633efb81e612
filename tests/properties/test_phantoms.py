"""Properties of the phantom for any valid parameters and any sequence of changes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octviewer.core.resources import list_shipped
from octviewer.phantom.parameters import MAX_SEED, PARAMETERS, Pathology, replace_parameters
from octviewer.phantom.presets import format_preset, load_preset, parse_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eye

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def create_value_strategy(key):
    parameter = PARAMETERS[key]
    if parameter.choices:
        return st.sampled_from(list(parameter.choices))
    if key in ("scan.rows", "scan.columns"):
        return st.integers(parameter.minimum, 100)
    return (
        st.integers(parameter.minimum, parameter.maximum)
        if parameter.is_integer
        else st.floats(parameter.minimum, parameter.maximum)
    )


assignments = st.sampled_from([*PARAMETERS]).flatmap(
    lambda key: st.tuples(st.just(key), create_value_strategy(key))
)
low_resolution = {"rows": 96, "columns": 80, "axial_um": 20}
phantoms = st.builds(
    lambda preset, pathology, seed, values: replace_parameters(
        preset, low_resolution | {"pathology": pathology, "seed": seed} | dict(values)
    ),
    st.sampled_from([load_preset(name) for name in list_shipped("preset")]),
    st.sampled_from(Pathology),
    create_value_strategy("seed"),
    st.lists(assignments, min_size=10, max_size=40),
)


@given(phantoms, st.integers(0, MAX_SEED))
def test_sample_eye_any_phantom_is_valid_and_round_trips(phantom, seed):
    eye = sample_eye(phantom, seed)
    assert parse_preset(format_preset(eye)) == eye == sample_eye(phantom, seed)
    assert eye.pathology == phantom.pathology


@given(phantoms, st.lists(assignments, min_size=1, max_size=4))
def test_render_image_any_history_matches_uncached_render(phantom, changes):
    renderer = Renderer()
    for key, value in changes:
        renderer.render_image(phantom)
        phantom = replace_parameters(phantom, {key: value})
    np.testing.assert_array_equal(renderer.render_image(phantom), Renderer().render_image(phantom))


@given(phantoms)
def test_renderer_any_phantom_gives_consistent_ground_truth(phantom):
    renderer = Renderer()
    intensity, ground_truth = (
        renderer.render_intensity(phantom),
        renderer.render_ground_truth(phantom),
    )
    for values in (intensity, ground_truth.attenuation_per_mm):
        assert values.shape == (phantom.scan.rows, phantom.scan.columns)
        assert 0 <= values.min() + 1e-3 < np.inf > values.max()
    assert np.diff(list(ground_truth.boundaries.values()), axis=0).min() > -0.01
    assert not any(
        (mask & ~ground_truth.masks["any"]).any() for mask in ground_truth.masks.values()
    )
    assert not (phantom.pathology == Pathology.NORMAL and ground_truth.masks["any"].any())
