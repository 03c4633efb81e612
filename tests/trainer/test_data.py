import hashlib
import os
from pathlib import Path

import pytest

from octviewer.cli.main import main
from octviewer.core.errors import InputError
from octviewer.preprocessing.transform import Preprocessing
from octviewer.scans.volume import Patient
from tests.support.writers import SyntheticVolume, write_vol
from trainer.data.cache import compute_dataset_fingerprint
from trainer.data.manifest import Example, count_labels, read_manifest
from trainer.data.splits import assign_validation_split, split_examples
from trainer.data.validation import validate_dataset
from trainer.recipe import Recipe
from trainer.recipe_files import load_recipe


@pytest.mark.parametrize(
    "text",
    [
        "file,label,patient\na/1.png,CNV,7\n",
        "\ufeffFile;Label;Patient\r\na\\1.png; cnv ;7\r\n;;\r\n",
        'My study\n\nlabel\tpatient\tfile\n"CNV"\t7\ta/1.png',
    ],
)
def test_read_manifest_csv_dialects_give_same_examples(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert read_manifest(tmp_path / "labels.csv") == [
        Example(tmp_path / "a/1.png", "CNV", "train", "7")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,class\n", "no header row"),
        ("file,label\na.png,\n", "line 2: a row needs both"),
        ("file,label\na.png,CNV\na.png,DME\n", "line 3: a.png is listed earlier"),
        ("file,label,split\na.png,CNV,spare\n", "the split is spare"),
    ],
)
def test_read_manifest_invalid_csv_names_cause(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path / "labels.csv")


def test_read_manifest_class_directories_give_splits_and_kermany_ids(tmp_path):
    for name in ["Train/Normal/NORMAL-12-3.jpeg", "VAL/dme/x.png"]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    report = [(e.label, e.split, e.patient) for e in read_manifest(tmp_path)]
    assert report == [("NORMAL", "train", "12"), ("DME", "validation", "")]


def test_assign_validation_split_keeps_patients_disjoint():
    examples = [Example(Path(str(n)), "AB"[n // 150], patient=str(n // 3)) for n in range(300)]
    split = assign_validation_split(examples, 0.1, seed=0)
    held_out = [example for example in split if example.split == "validation"]
    assert sorted(example.label for example in held_out) == ["A"] * 15 + ["B"] * 15
    assert not {e.patient for e in held_out} & {e.patient for e in split if e.split == "train"}


def test_load_recipe_applies_overrides():
    recipe = load_recipe("physiospeck", ["loss.edge=0", "pretrained=false", "learning_rate=1e-3"])
    assert (recipe.loss.edge, recipe.pretrained, recipe.learning_rate) == (0, False, 0.001)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("epoch=3", "did you mean epochs"),
        ("epochs=0", "at least 1"),
        ("patient_pattern=(", "not a regular expression"),
    ],
)
def test_load_recipe_invalid_override_names_cause(override, cause):
    with pytest.raises(InputError, match=cause):
        load_recipe("physiospeck", [override])


def test_split_examples_reads_phantom_export(tmp_path):
    for label in ("NORMAL", "CSR"):
        assert main(["simulate", "--pathology", label, "--count", "2", "--out", str(tmp_path)]) == 0
    counts = count_labels(split_examples(tmp_path, Recipe()))
    assert counts == {split: {"NORMAL": 1, "CSR": 1} for split in ("train", "validation")}


def test_validate_dataset_reports_leakage_and_unreadable_files(data):
    rows = [
        f"{path.relative_to(data)},{path.parent.name},{path.stem}," for path in data.glob("*/*")
    ]
    rows = [row + ("val" if row.startswith(f"healthy{os.sep}0") else "train") for row in rows]
    (data / "labels.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    *_, report = validate_dataset(data / "labels.csv", Recipe())
    assert report.counts == {"train": {"HEALTHY": 5, "OEDEMA": 7}, "validation": {"HEALTHY": 1}}
    assert report.problems[0] == "1 patient is in train and validation"
    assert report.problems[2:] == (
        "no validation scans of OEDEMA",
        "broken.png cannot be used: empty file",
        "1 validation B-scan has a duplicate in the train split",
    )


def test_split_examples_header_patient_ids_stay_in_one_split(tmp_path, synthetic_bscans):
    bscans = synthetic_bscans["healthy"][None, ::4, ::4]
    for index in range(24):
        directory = tmp_path / "AB"[index // 12]
        directory.mkdir(exist_ok=True)
        volume = SyntheticVolume(bscans, bscans[0], patient=Patient(f"P{index // 3}"))
        write_vol(directory / f"{index}.vol", volume)
    examples = split_examples(tmp_path, Recipe(validation_share=0.25))
    assert len({(example.patient, example.split) for example in examples}) == 8
    assert sum(example.split == "validation" for example in examples) == 6


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(r"_(\d+)_", ["17", "", "listed"]), (r"\d\d", ["17", "", "listed"])],
)
def test_read_manifest_patient_pattern_fills_missing_ids(tmp_path, pattern, expected):
    rows = "file,label,patient\nx_17_1.png,A,\ny.png,A,\nx_18_1.png,A,listed"
    (tmp_path / "labels.csv").write_text(rows)
    assert [example.patient for example in read_manifest(tmp_path, pattern)] == expected


def test_read_manifest_patient_pattern_without_match_raises(data):
    with pytest.raises(InputError, match="matches no file name"):
        read_manifest(data, "patient")


def test_read_manifest_run_inside_data_is_not_a_class(data):
    expected = read_manifest(data)
    (data / "run").mkdir()
    for name in ("recipe.json", "progress.json"):
        (data / "run" / name).write_text("{}")
    assert read_manifest(data) == expected


def test_validate_dataset_unmapped_label_is_announced(data):
    report = next(validate_dataset(data, load_recipe("fine-tune", ["label_map.oedema=dme"])))
    assert list(report.counts["train"]) == ["HEALTHY", "DME"]
    assert "lacks HEALTHY, so each becomes a new class" in report.problems[0]
    assert "NORMAL" in report.model_labels


@pytest.mark.parametrize(
    ("label_map", "cause"), [({"TYPO": "A"}, "names TYPO"), ({"OEDEMA": "HEALTHY"}, "one label")]
)
def test_split_examples_invalid_label_map_raises(data, label_map, cause):
    with pytest.raises(InputError, match=cause):
        split_examples(data, Recipe(label_map=label_map))


@pytest.mark.parametrize(("keep_aspect", "suffix"), [(False, ""), (True, ", keep_aspect=True")])
def test_dataset_fingerprint_hashes_released_text(keep_aspect, suffix):
    fields = "height=224, width=224, follow_retina=False, mean=0.2009, std=0.2229"
    text = f"Preprocessing({fields}{suffix})('a.png', None, 'CNV', 'train')"
    examples = [Example(Path("missing/a.png"), "CNV")]
    fingerprint = compute_dataset_fingerprint(examples, Preprocessing(keep_aspect=keep_aspect))
    assert fingerprint == hashlib.sha256(text.encode()).hexdigest()
