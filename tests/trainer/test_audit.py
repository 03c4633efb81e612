import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tests.support.commands import run_command
from tests.support.duplicates import CHANGES, FURTHER, choose_transforms, encode_duplicate
from tests.support.synthetic_images import draw_bscan
from trainer.audit.candidates import CandidateIndex
from trainer.data.validation import validate_dataset
from trainer.recipe import Recipe


@pytest.fixture(scope="module")
def images():
    """Distinct B-scans with drusen at the same positions."""
    arrays = (draw_bscan(seed, drusen=(300, 350, 440)) for seed in range(6))
    return [Image.fromarray(array).reduce(2) for array in arrays]


@pytest.fixture
def directories(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return tmp_path / "a", tmp_path / "b"


@pytest.fixture
def audit(tmp_path, directories):
    """Run the command, and return the rows of one output table."""

    def run(a=directories[0], b=directories[1], table="duplicates"):
        assert run_command("audit", a, b, "--out", tmp_path / "out") == 0
        return list(csv.DictReader((tmp_path / f"out/{table}.csv").read_text().splitlines()))

    return run


def get_kinds_by_pair(rows):
    return {(Path(row["a"]).stem, Path(row["b"]).stem): row["kind"] for row in rows}


def test_audit_each_transform_is_detected_without_false_positives(images, directories, audit):
    a, b = directories
    rng = np.random.default_rng(0)
    for index, image in enumerate(images):
        image.save((a if index < 4 else b) / f"{index}.png")
    images[0].save(b / "identical.bmp")
    expected = {("0", "identical")}
    for index, transforms in enumerate([*((name,) for name in CHANGES + FURTHER), CHANGES]):
        name = "+".join(transforms)
        (b / f"{name}.jpg").write_bytes(encode_duplicate(images[index % 4], transforms, rng))
        expected.add((str(index % 4), name))
    rows = audit()
    assert list(rows[0]) == ["a", "b", "kind", "similarity", "grain", "frame_a", "frame_b"]
    assert all(0.7 <= float(row["similarity"]) <= 1 for row in rows)
    assert set(get_kinds_by_pair(rows)) == expected
    for (_, name), kind in get_kinds_by_pair(rows).items():
        if name in ("identical", *CHANGES, "upside-down"):
            assert kind == name


def test_audit_same_anatomy_with_other_speckle_is_no_duplicate(images, directories, audit):
    anatomy = np.asarray(images[0].reduce(2).resize(images[0].size, Image.BICUBIC))
    for seed, directory in enumerate(directories):
        speckle = np.random.default_rng(seed).gamma(16, 1 / 16, anatomy.shape)
        image = np.clip(anatomy * speckle, 0, 255).astype(np.uint8)
        Image.fromarray(image).save(directory / "scan.png")
    assert audit() == []


def test_audit_without_keypoints_matches_by_hash(images, directories, audit, monkeypatch):
    monkeypatch.setattr(CandidateIndex, "find_keypoint_matches", lambda *_: [])
    images[0].save(directories[0] / "scan.png")
    images[0].resize((300, 300)).save(directories[1] / "copy.jpg")
    assert get_kinds_by_pair(audit()) == {("scan", "copy"): "resized"}


def test_audit_directory_against_itself_lists_each_pair_once(images, directories, audit):
    a = directories[0]
    tifffile.imwrite(a / "volume.tif", np.stack(images[:5]))
    ImageOps.mirror(images[2]).save(a / "CNV-1-1.png")
    [row] = audit(a, a)
    frames = {Path(row[side]).stem: row[f"frame_{side}"] for side in "ab"}
    assert frames == {"volume": "2", "CNV-1-1": "0"}
    assert audit(a, a, "patients") == []


def test_audit_shared_patients_and_unreadable_files_are_listed(images, directories, audit):
    a, b = directories
    for image, name in zip(images, ["a/DME-77-1", "b/CNV-77-2", "a/x", "b/y", "b/z"], strict=False):
        image.save(a.parent / f"{name}.png")
    (a / "labels.csv").write_text("file,label,patient\nx.png,DME,secret")
    (b / "labels.csv").write_text("file,label,patient\ny.png,DME,secret\nz.png,DME,other")
    (b / "empty.jpg").touch()
    Image.new("L", (100, 100)).save(b / "blank.png")
    shared = [(row["patient"], Path(row["path"]).stem) for row in audit(table="patients")]
    assert shared == [("1", "DME-77-1"), ("1", "CNV-77-2"), ("2", "x"), ("2", "y")]
    assert audit(table="skipped") == [{"path": str(b / "empty.jpg"), "message": "empty file"}]
    assert len(audit(a / "labels.csv", b / "labels.csv", "patients")) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "no such file"), ("b", "has no scans"), ("unreadable", "empty file")],
)
def test_audit_dataset_without_bscans_fails(images, directories, tmp_path, capsys, name, message):
    images[0].save(directories[0] / "scan.png")
    (tmp_path / "unreadable").mkdir()
    (tmp_path / "unreadable/scan.png").touch()
    assert run_command("audit", directories[0], tmp_path / name, "--out", tmp_path / "out") == 1
    assert message in capsys.readouterr().err


@pytest.mark.usefixtures("no_export")
def test_train_duplicate_across_splits_warns(images, train, data, caplog):
    shutil.rmtree(data)
    subdirectories = ["train/a", "train/a", "train/b", "train/b", "val/a", "val/b", "test/a"]
    for index, image in enumerate([*images, ImageOps.mirror(images[1])]):
        (data / subdirectories[index]).mkdir(parents=True, exist_ok=True)
        image.save(data / subdirectories[index] / f"{index}.png")
    expected = "1 test B-scan has a duplicate in the train split"
    *_, report = validate_dataset(data, Recipe())
    assert [problem for problem in report.problems if "duplicate" in problem] == [expected]
    assert train("run", "epochs=1") == 0
    assert expected in caplog.text
    rows = csv.DictReader((data.parent / "run/duplicates.csv").read_text().splitlines())
    assert get_kinds_by_pair(rows) == {("1", "6"): "mirrored"}


def test_audit_transformed_real_scans_are_detected(real_data, directories, audit):
    a, b = directories
    rng = np.random.default_rng(5)
    paths = sorted((real_data / "scans/test").glob("*/*"))[::10]
    for index, path in enumerate(paths):
        image = Image.open(shutil.copyfile(path, a / f"{index}{path.suffix}")).convert("L")
        duplicate = encode_duplicate(image, choose_transforms(index, rng), rng)
        (b / f"{index}.jpg").write_bytes(duplicate)
    pairs = get_kinds_by_pair(audit())
    assert all(original == duplicate for original, duplicate in pairs)
    assert len(pairs) >= 0.95 * len(paths)
