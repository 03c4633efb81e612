import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from octviewer.analysis.annotated_measurements import measure_with_annotations
from octviewer.analysis.volume import analyze_volume
from octviewer.measurement.etdrs import SECTOR_NAMES
from octviewer.measurement.follow_up import find_visit_mismatches
from octviewer.measurement.measurements import measure_volume
from octviewer.phantom.presets import load_preset
from octviewer.phantom.volumes import get_volume_bscans
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Laterality, Patient, ScanPattern, Volume
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES
from octviewer.segmentation.edits import BoundaryEdit
from octviewer.segmentation.result import BScanSegmentation
from octviewer.storage.annotations import Annotations, EnteredGeometry
from tests.support.boundary_errors import simulate_bscan
from tests.support.commands import run_command
from tests.support.synthetic_images import draw_fundus
from tests.support.writers import write_vol

SCAN = load_preset().scan
SPACING_UM = {"axial": SCAN.axial_um, "lateral": SCAN.lateral_um, "slice": 125 * SCAN.width_mm}
SPACING_OPTIONS = [f"--{name}-um={value}" for name, value in SPACING_UM.items()]
STACK_OPTIONS = ["--stack", "--eye=OD", *SPACING_OPTIONS]
ANNOTATIONS = Annotations(
    geometry=EnteredGeometry(*SPACING_UM.values(), Laterality.RIGHT, bottom_first=False)
)
FLAT_VOLUME = Volume(Path(), "test", 2, 50, 100, print, axial_um=4, lateral_um=10)


def create_flat_boundaries():
    return [LayerBoundaries({"ILM": np.full(50, 10.0), "BM": np.full(50, 70.0)})] * 2


def write_stack(directory, images):
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.bmp")
    return directory


def measure_as_window(volume, boundaries, annotations=ANNOTATIONS):
    segmented = SimpleNamespace(volume=volume, segmentations=list(boundaries))
    return measure_with_annotations(segmented, annotations)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Nine simulated B-scans, their directory and the ground truth ETDRS means."""
    pairs = map(simulate_bscan, get_volume_bscans(load_preset(), 9))
    images, ground_truth = zip(*pairs, strict=True)
    directory = write_stack(tmp_path_factory.mktemp("stack"), images)
    etdrs_um = measure_as_window(open_volume(directory), ground_truth).etdrs_um
    return SimpleNamespace(images=images, directory=directory, etdrs_um=etdrs_um)


@pytest.fixture
def run_measure(capsys):
    def run_and_parse(*arguments):
        assert run_command("measure", *arguments) == 0
        return json.loads(capsys.readouterr().out)

    return run_and_parse


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: image,
        np.invert,
        lambda image: np.hstack([draw_fundus(len(image)), image]),
    ],
    ids=["plain", "black on white", "beside a fundus image"],
)
def test_measure_exported_stack_matches_window_and_ground_truth(
    stack, tmp_path, run_measure, transform
):
    write_stack(tmp_path, map(transform, stack.images))
    report = run_measure(tmp_path, *STACK_OPTIONS, "--first=top")
    assert report["etdrs_um"] == pytest.approx(stack.etdrs_um, abs=12)
    assert report["found"] > 0.9
    volume = open_volume(tmp_path)
    in_window = measure_as_window(volume, analyze_volume(volume).segmentations).etdrs_um
    assert report["etdrs_um"] == pytest.approx(in_window, abs=0.051)


def test_measure_bottom_first_swaps_superior_and_inferior(stack, run_measure):
    top_first = run_measure(stack.directory, *STACK_OPTIONS, "--first=top")["etdrs_um"]
    bottom_first = run_measure(stack.directory, *STACK_OPTIONS, "--first=bottom")["etdrs_um"]
    assert bottom_first["S2"] == top_first["I2"] != top_first["S2"]


def test_measure_unknown_order_omits_superior_and_inferior(stack, run_measure):
    report = run_measure(stack.directory, *STACK_OPTIONS)
    assert [name for name, um in report["etdrs_um"].items() if um is None] == [
        "S1",
        "I1",
        "S2",
        "I2",
    ]
    assert report["message"].endswith("give --first top or bottom")


def test_measure_both_eyes_selects_by_option(visits, run_measure, monkeypatch, tmp_path):
    right = open_volume(
        write_vol(tmp_path / "a.vol", replace(visits[1], bscans=visits[1].bscans[:2]))
    )
    left = replace(right, laterality=Laterality.LEFT)
    monkeypatch.setattr("octviewer.cli.measure.open_scan", lambda _: (right, left))
    assert run_measure(right.path, "--eye=OS")["eye"] == "OS"
    assert run_measure(right.path, "--volume=1")["eye"] == "OS"
    assert "this is volume 0" in run_measure(right.path)["message"]


def test_measure_circle_scan_has_thickness_and_no_lesions(stack, run_measure, monkeypatch):
    circle = replace(open_volume(stack.directory / "2.bmp"), pattern=ScanPattern.CIRCLE)
    monkeypatch.setattr("octviewer.cli.measure.open_scan", lambda _: (circle,))
    report = run_measure(circle.path, "--axial-um", SCAN.axial_um)
    assert 250 < report["thickness_um"]["mean"] < 350
    assert report["lesion_area_px"] == {}


def test_measure_single_bscan_has_no_grid(stack, run_measure):
    report = run_measure(stack.directory / "4.bmp", "--axial-um", SCAN.axial_um)
    assert report["etdrs_um"] == dict.fromkeys(SECTOR_NAMES)
    assert 250 < report["thickness_um"]["mean"] < 350
    assert "needs a volume" in report["message"]


def test_measure_several_scans_names_stack_option(stack, capsys):
    assert run_command("measure", stack.directory) == 1
    assert "holds 9 scans" in capsys.readouterr().err


def test_measure_unknown_spacing_names_options(stack, run_measure):
    report = run_measure(stack.directory, "--stack")
    assert report["thickness_um"]["mean"] is None
    assert report["fluid_nl"] == {}
    assert report["message"].endswith("give --axial-um, --lateral-um, --slice-um")


def test_measure_blank_image_fails(tmp_path, capsys):
    Image.new("L", (200, 200)).save(tmp_path / "blank.png")
    assert run_command("measure", tmp_path / "blank.png", "--axial-um=4") == 1
    assert "no retina was found" in capsys.readouterr().err


def test_measure_bscans_of_two_widths_fails(tmp_path, synthetic_bscans, capsys):
    page = Image.fromarray(synthetic_bscans["healthy"])
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page.resize((300, 496))])
    assert run_command("measure", tmp_path / "a.tif", *SPACING_OPTIONS) == 1
    assert "differ in width" in capsys.readouterr().err


def test_measure_volume_radial_without_angles_has_no_map():
    assert measure_volume(FLAT_VOLUME, create_flat_boundaries()).thickness
    radial = replace(FLAT_VOLUME, pattern=ScanPattern.RADIAL)
    assert measure_volume(radial, create_flat_boundaries()).thickness is None


def test_measure_with_annotations_edit_changes_one_bscan_and_not_the_input():
    rows = np.linspace(np.full(50, 10, np.float32), 70, len(BOUNDARY_CLASSES))
    boundaries = LayerBoundaries(dict(zip(BOUNDARY_CLASSES, rows, strict=True)))
    segmentation = BScanSegmentation(boundaries, np.zeros((100, 50), np.uint8))
    annotations = Annotations(marks=(BoundaryEdit(1, "bruch", ((20, 80), (30, 80))),))
    measurements = measure_as_window(FLAT_VOLUME, [segmentation] * 2, annotations)
    assert measurements.thickness_um[:, 25].tolist() == [240, 280]
    assert (boundaries.bm == 70).all()


def test_find_visit_mismatches_relatives_are_not_one_patient():
    def compare_given_names(*given_names):
        patients = (Patient("", "Lee", name) for name in given_names)
        right_eye = replace(FLAT_VOLUME, laterality=Laterality.RIGHT)
        return find_visit_mismatches(*(replace(right_eye, patient=patient) for patient in patients))

    assert compare_given_names("Ann", "Bea") == ["These are different patients."]
    assert compare_given_names("Ann", "") == ["The files do not show that this is one patient."]
