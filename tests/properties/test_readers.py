"""Whatever a file's sizes, facts and storage, it is read as it was written."""

from datetime import date

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, floating_dtypes, integer_dtypes

from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import Patient
from tests.scans.test_loading import each_format
from tests.support.volumes import read_images
from tests.support.writers import ENCODERS, SyntheticVolume, replace_dicom_frames, write_dicom

sides = st.integers(64, 81)
days = st.dates(date(1900, 1, 1), date(2100, 1, 1))


def noise_arrays(*shape):
    def generate(shape):
        return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)

    return st.tuples(*shape).map(generate)


stacks = noise_arrays(st.integers(1, 7), sides, sides)
sources = st.builds(
    SyntheticVolume,
    bscans=noise_arrays(st.integers(1, 3), sides, sides),
    fundus=noise_arrays(sides, sides),
    laterality=st.sampled_from(["OD", "OS", None]),
    acquisition_date=days,
    patient=st.builds(Patient, id=st.text("Ab1-<&'\"%", max_size=20), born=st.none() | days),
    axial_um=st.floats(1, 3.8),
    lateral_um=st.floats(1, 100),
    margin_mm=st.floats(0, 3),
)


@each_format
@given(source=sources)
def test_open_volume_any_metadata_round_trips(tmp_path_factory, write, source):
    volume = open_volume(write(tmp_path_factory.mktemp("source"), source))
    np.testing.assert_array_equal(read_images(volume), source.bscans)
    np.testing.assert_array_equal(volume.read_fundus().image, source.fundus)
    np.testing.assert_allclose(volume.scan_lines, source.scan_lines, atol=1e-4)
    assert (volume.laterality, volume.acquisition_date, volume.patient) == (
        source.laterality,
        source.acquisition_date,
        source.patient,
    )
    sizes_um = pytest.approx((source.axial_um, source.lateral_um), abs=1e-5)
    assert (volume.axial_um, volume.lateral_um) == sizes_um


@given(stacks, st.sampled_from([*ENCODERS][1:]), st.integers(1, 4), st.booleans())
def test_open_dicom_any_fragmentation_round_trips(
    tmp_path_factory, bscans, syntax, fragments, has_table
):
    path = write_dicom(tmp_path_factory.mktemp("dicom") / "a", SyntheticVolume(bscans))
    streams = map(ENCODERS[syntax], bscans)
    replace_dicom_frames(path, syntax, streams, fragments_per_frame=fragments, has_bot=has_table)
    np.testing.assert_array_equal(read_images(open_volume(path)), bscans)


@given(stacks, st.sampled_from(["u1", "<u2", ">u2", ">i4", "<f4", ">f8"]), st.data())
def test_open_array_any_storage_and_read_order_round_trips(tmp_path_factory, bscans, dtype, data):
    directory, stored = tmp_path_factory.mktemp("arrays"), bscans.astype(dtype)
    np.save(directory / "a.npy", np.asarray(stored, order=data.draw(st.sampled_from("CF"))))
    chunks = data.draw(st.tuples(st.integers(1, len(bscans)), *[st.integers(20, 64)] * 2))
    with h5py.File(directory / "b", "w") as file:
        file.create_dataset("volume", data=stored, chunks=chunks, compression="gzip")
    layouts = [{"rowsperstrip": chunks[1]}, {"tile": (16, 48)}, {"compression": "zlib"}, {}]
    layout = data.draw(st.sampled_from(layouts))
    tifffile.imwrite(directory / "c", stored, photometric="minisblack", **layout)
    for index in data.draw(st.permutations(range(len(bscans)))):
        for path in directory.iterdir():
            np.testing.assert_array_equal(open_volume(path).read_bscan(index).values, bscans[index])


@pytest.mark.filterwarnings("error:invalid value", "error:divide")
@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 3)])
@given(data=st.data())
def test_build_bscan_any_samples_map_to_unit_range(shape, data):
    dtypes = floating_dtypes(endianness="=") | integer_dtypes(endianness="=")
    frame = build_bscan(data.draw(arrays(dtypes, shape)))
    assert frame.black_level < frame.white_level
    assert ((frame.to_float32() >= 0) & (frame.to_float32() <= 1)).all()
