"""Maps are aligned with the pixels and positions that they were computed from."""

from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octviewer.analysis.physics_maps import PhysicsMaps
from octviewer.measurement.en_face import interpolate_en_face
from octviewer.physics.intensity_model import DisplayTransform, IntensityModel
from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.preprocessing.retina import RetinaRoi
from octviewer.preprocessing.transform import (
    InputTransform,
    NotOctError,
    Preprocessing,
    preprocess_bscan,
)
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import ScanLine
from octviewer.segmentation.classical.segmenter import find_boundaries
from tests.support.fake_engine import create_fake_segmenter
from tests.support.synthetic_images import draw_bscan

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

_BSCAN_IMAGE = draw_bscan(1)
sides, borders = st.integers(64, 300), st.integers(0, 80)
rois = st.builds(
    RetinaRoi,
    st.tuples(st.floats(0, 0.4), st.floats(-0.3, 0.3), st.floats(-0.4, 0.4)),
    st.floats(0.3, 1),
)
input_sides = st.sampled_from([128, 192, 224])
strides = st.sampled_from([1, 2, 4, 8, 16, 32])


@given(
    st.builds(CropRegion, borders, borders, sides, sides), rois, input_sides, input_sides, strides
)
def test_input_transform_inverts_crop_and_flattening(crop, roi, rows, columns, stride):
    """Each input pixel holds its source coordinate, and must map back to it."""
    shape = crop.top + crop.height + 7, crop.left + crop.width + 11
    transform = InputTransform(shape, crop, roi, (rows, columns))
    in_crop = np.zeros(shape, np.float32)
    in_crop[crop.slices] = 1

    def round_trip(values):
        model_input = Preprocessing(rows, columns).sample_input(values[crop.slices].copy(), roi)
        return transform.to_image_coordinates(model_input[::stride, ::stride], shape)

    # Beyond the outermost samples the map is extrapolated as a constant.
    interior = np.pad(np.ones((rows // stride - 2, columns // stride - 2)), 1)
    inside = (transform.to_image_coordinates(interior, shape) > 0.999) & (
        abs(round_trip(in_crop) - 1) < 1e-4
    )
    assert inside.any()
    chord_px = crop.height * abs(roi.top[2]) * (stride / columns) ** 2 / 4  # the curve's sagitta
    for coordinate in np.indices(shape, np.float32):
        mapped = round_trip(coordinate)
        assert np.isnan(mapped[in_crop == 0]).all()
        np.testing.assert_allclose(mapped[inside], coordinate[inside], atol=0.1 + chord_px)


@given(sides, sides, input_sides, input_sides)
def test_input_transform_padded_input_covers_whole_image(height, width, rows, columns):
    ramp = np.tile(np.linspace(0, 60, width).round().astype(np.uint8), (height, 1))
    ramp += np.linspace(0, 60, height).round().astype(np.uint8)[:, None]
    image, transform = preprocess_bscan(
        build_bscan(ramp), Preprocessing(rows, columns, keep_aspect=True)
    )
    mapped = transform.to_image_coordinates(image, ramp.shape)
    assert np.isfinite(mapped).all()
    np.testing.assert_allclose(mapped[3:-3, 3:-3], ramp[3:-3, 3:-3], atol=1.5)


@st.composite
def degenerate_images(draw):
    """A B-scan or a black image, of any aspect ratio, with rectangles painted over it."""
    size = draw(st.tuples(*[st.sampled_from([64, 65, 130, 400])] * 2))
    image = cv2.resize(_BSCAN_IMAGE, size) * draw(st.booleans())
    corners = st.tuples(*(st.sampled_from([0, side]) | st.integers(0, side) for side in size))
    levels = st.sampled_from([0, 255]) | st.integers(0, 255)
    for box in draw(st.lists(st.tuples(corners, corners, levels), max_size=4)):
        cv2.rectangle(image, *box, cv2.FILLED)
    return ~image if draw(st.booleans()) else image


@given(degenerate_images(), st.sampled_from(DisplayTransform))
def test_maps_any_image_have_its_shape(image, display_transform):
    bscan, crop = build_bscan(image), find_crop_region(image)
    assert image[crop.slices].shape == (crop.height, crop.width)
    with suppress(NotOctError):
        _, transform = preprocess_bscan(bscan, Preprocessing(follow_retina=True))
        assert np.nanmax(
            transform.to_image_coordinates(np.ones((7, 7)), image.shape)
        ) == pytest.approx(1)
    [segmentation] = create_fake_segmenter().segment([(image, crop)])
    maps = PhysicsMaps(bscan, crop, IntensityModel(display_transform), segmentation)
    for values in (maps.speckle, maps.attenuation, segmentation.to_class_map()):
        assert values.shape == image.shape
        assert not (np.isinf(values) | (values < 0)).any()
    for line in (*find_boundaries(image).rows.values(), *segmentation.boundaries.rows.values()):
        assert line.shape == image.shape[1:]
        assert not ((line < -1) | (line > len(image) + 1)).any()


@given(st.floats(0, np.pi), st.booleans(), st.permutations(range(12)), st.randoms())
def test_interpolate_en_face_any_line_order_recovers_plane(angle, radial, order, rng):
    steps = np.array(order)[:, None] / 12
    endpoints = 3 * np.exp(1j * np.pi * steps) * (-1, 1) if radial else 6j * steps + (-3, 3)
    endpoints = [line[:: rng.choice([1, -1])] for line in endpoints * np.exp(1j * angle) + 5 + 8j]
    points = np.linspace(*np.transpose(endpoints), 40, axis=1)
    lines = [ScanLine(*((end.real, end.imag) for end in line)) for line in endpoints]
    values, (left, top, right, bottom) = interpolate_en_face(2 * points.real - points.imag, lines)
    row, column = np.nonzero(np.isfinite(values))
    x = left + (column + 0.5) / values.shape[1] * (right - left)
    y = top + (row + 0.5) / values.shape[0] * (bottom - top)
    np.testing.assert_allclose(values[row, column], 2 * x - y, atol=0.1)
    area_mm2 = np.isfinite(values).mean() * (right - left) * (bottom - top)
    assert area_mm2 == pytest.approx(9 * np.pi if radial else 33, rel=0.02)
