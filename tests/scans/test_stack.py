import numpy as np
import pytest
from PIL import Image

from octviewer.scans.geometry import covers_area
from octviewer.scans.loading import open_volume
from tests.support.volumes import collect_read_errors, read_images


def write_images(directory, names, images):
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(directory / f"{name}.png")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("LOCALIZER", (70, 90)), ("OCT 0", (99, 99)), ("zz", (99, 99)), ("Eye photo", (80, 104))],
)
def test_open_stack_fundus_and_masks_are_not_bscans(tmp_path, source, name, shape):
    fundus = np.full(shape, 120, np.uint8)
    write_images(tmp_path, [f"OCT {n}" for n in range(1, 5)], source.bscans)
    write_images(tmp_path, [name, "OCT 2_mask"], [fundus, source.bscans[1] // 128])
    volume = open_volume(tmp_path)
    np.testing.assert_array_equal(read_images(volume), source.bscans)
    np.testing.assert_array_equal(volume.read_fundus().image, fundus)


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["p7_008", "p7_009", "p7_012", "p7_013"], {2: 10, 3: 11}),
        (["0 [AB]", "2 [1C]", "4 [9]", "8 [F]"], {3: 6}),
        (["s10", "s20", "s30", "s40"], {}),
        (["1098670", "131F600", "15339A0", "17BA930"], {}),
    ],
)
def test_open_stack_numbering_gap_is_a_missing_bscan(tmp_path, source, names, missing):
    write_images(tmp_path, names, source.bscans)
    volume = open_volume(tmp_path)
    expected = {index: f"the image numbered {n} is missing" for index, n in missing.items()}
    assert (volume.bscan_count, collect_read_errors(volume)) == (4 + len(missing), expected)
    assert covers_area(volume)


@pytest.mark.parametrize(
    ("template", "is_one_volume"),
    [("{eye}_{index}", False), ("{index:03}-{eye}", False), ("{eye}_{time}", True)],
)
def test_open_stack_restarted_numbering_forms_no_map(tmp_path, source, template, is_one_volume):
    for start, eye in enumerate(["OD", "OS"]):
        names = [template.format(eye=eye, index=n, time=4 * start + n) for n in range(4)]
        write_images(tmp_path, names, source.bscans)
    volume = open_volume(tmp_path)
    assert (volume.bscan_count, covers_area(volume)) == (8, is_one_volume)
    assert any("2 numbered sequences" in note for note in volume.notes) != is_one_volume


def test_open_stack_mostly_missing_forms_no_map(tmp_path, source):
    write_images(tmp_path, ["1", "2", "48", "49"], source.bscans)
    volume = open_volume(tmp_path)
    assert (volume.bscan_count, covers_area(volume)) == (4, False)
    assert volume.notes == ("the file numbering lacks 45 of 49 B-scans",)
