import csv
import json
import os
import statistics
import sys

import pytest
import timm
from msgspec.structs import replace

from octviewer.core.resources import list_shipped
from octviewer.networks.settings import PhysioSpeckSettings, PsfSettings
from tests.support.commands import read_directory, run_command
from tests.support.toy_training import write_recipe
from trainer.ablation.study import load_study, plan_trials
from trainer.data.manifest import Example, count_labels
from trainer.data.splits import subsample_training_split
from trainer.recipe_files import load_recipe
from trainer.training.loop import Trainer

STUDY = """
recipe = "physiospeck.toml"
seeds = 2
settings.network = { branches = ["edge"], transformer = false }
[[variants]]
name = "first"
[[variants]]
name = "second"
settings.learning_rate = 0.03
"""


@pytest.fixture
def ablate(tmp_path, data):
    """Run the study file `study`, unless `arguments` name another, and return the exit code."""
    write_recipe(tmp_path)

    def run(*arguments, study=STUDY, output_name="out"):
        path = tmp_path / "study.toml"
        path.write_text(study)
        defaults = "--study", path, "--data", data, "--out", tmp_path / output_name
        return run_command("ablate", *defaults, *arguments)

    return run


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def list_variants(output_directory):
    return [row["variant"] for row in read_rows(output_directory / "ablation.csv")]


def load_variant_recipes(study):
    return {trial.variant: trial.recipe for trial in plan_trials(load_study(study, seeds=1))}


@pytest.mark.parametrize("study", list_shipped("study"))
def test_ablate_shipped_study_runs_at_toy_size(study, ablate, tmp_path, monkeypatch):
    create_model = timm.create_model

    def create_small_model(name, *arguments, **options):
        small_name = "test_vit" if name.startswith("vit") else "test_resnet"
        return create_model(small_name, *arguments, **options)

    monkeypatch.setattr("timm.create_model", create_small_model)
    monkeypatch.setattr("trainer.ablation.trials.report_split_leakage", lambda *_: None)
    recipe = write_recipe(tmp_path, "psf" if study == "psf-variants" else "physiospeck")
    overrides = ["epochs=1", "batch_size=8", "preprocessing.height=32", "preprocessing.width=32"]
    arguments = "--study", study, "--recipe", recipe, "--seeds", 1
    assert ablate(*arguments, *(f"--set={override}" for override in overrides)) == 0
    rows = read_rows(tmp_path / "out/ablation.csv")
    assert [row["variant"] for row in rows] == list(load_variant_recipes(study))
    assert all(0 <= float(row["accuracy_mean"]) <= 1 and not row["accuracy_sd"] for row in rows)


def test_shipped_studies_match_paper_tables():
    paper = load_recipe("physiospeck-paper")
    studies = {name: load_variant_recipes(name) for name in list_shipped("study")}
    for recipes in studies.values():
        assert len({repr(replace(recipe, name="")) for recipe in recipes.values()}) == len(recipes)
    networks = [recipe.network for recipe in studies["build-up"].values()]
    assert [len(network.branches) for network in networks] == [1, 2, 3, 4, 4, 4]
    assert networks[-1] == PhysioSpeckSettings() == replace(networks[-2], transformer=True)
    assert load_study("build-up").training_share == 0.25
    for branch in paper.network.branches:
        remaining = studies["leave-one-branch-out"][f"without-{branch}"].network.branches
        assert set(paper.network.branches) - set(remaining) == {branch}
    assert studies["drop-one-loss"]["without-speckle"].loss == replace(paper.loss, speckle=0)
    assert studies["cross-entropy"]["cross-entropy"].loss == replace(paper.loss, gamma=0)
    losses = [recipe.loss for recipe in studies["auxiliary-weights"].values()]
    assert [loss.edge for loss in losses] == pytest.approx([0.3, 0, 0.15, 0.45])
    assert {loss.focal for loss in losses} == {1}
    assert len(studies["psf-variants"]) == 8
    assert studies["psf-variants"]["se+psf+head"].network == PsfSettings()
    for recipe in studies["baselines"].values():
        assert replace(recipe, name=paper.name, network=paper.network) == paper
        assert not recipe.network.backbone or timm.get_pretrained_cfg(recipe.network.backbone)


def test_subsample_training_split_is_stratified_and_keeps_other_splits(tmp_path):
    sizes = {("A", "train"): 80, ("B", "train"): 16, ("C", "train"): 1, ("A", "test"): 7}
    examples = [
        Example(tmp_path / f"{label}-{split}-{index}", label, split)
        for (label, split), size in sizes.items()
        for index in range(size)
    ]
    subset = subsample_training_split(examples, 0.25, 0)
    assert count_labels(subset) == {"train": {"A": 20, "B": 4, "C": 1}, "test": {"A": 7}}


def test_ablate_interrupted_study_resumes_to_same_table(ablate, tmp_path, monkeypatch, capsys):
    assert ablate(output_name="reference") == 0
    assert "±" in capsys.readouterr().out
    epochs = []
    train_epoch = Trainer._train_epoch

    def interrupt_fourth_epoch(trainer, examples, epoch):
        epochs.append((trainer.recipe.name, trainer.recipe.seed, epoch))
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return train_epoch(trainer, examples, epoch)

    monkeypatch.setattr(Trainer, "_train_epoch", interrupt_fourth_epoch)
    assert ablate() == 130
    assert list_variants(tmp_path / "out") == ["first"]
    [cache_path] = tmp_path.glob("out/scans-*.h5")
    cache_mtime = cache_path.stat().st_mtime_ns
    assert ablate() == ablate() == 0
    assert (len(epochs), epochs[4]) == (9, ("second", 42, 1))
    assert cache_path.stat().st_mtime_ns == cache_mtime
    summary = read_rows(tmp_path / "out/ablation.csv")
    assert summary == read_rows(tmp_path / "reference/ablation.csv")

    trials = read_rows(tmp_path / "out/trials.csv")
    eces = [float(row["ece"]) for row in trials if row["variant"] == "second"]
    assert float(summary[1]["ece_mean"]) == pytest.approx(statistics.mean(eces))
    assert float(summary[1]["ece_sd"]) == pytest.approx(statistics.stdev(eces))
    first, second = (float(row["accuracy_mean"]) for row in summary)
    assert float(summary[1]["accuracy_change_mean"]) == pytest.approx(second - first)
    results = [json.loads(path.read_text()) for path in tmp_path.glob("out/*/*/predictions.json")]
    assert len({tuple(result["splits"]["validation"]["files"]) for result in results}) == 1
    assert results[0].keys() == {"data", "parameters", "best_epoch", "splits", "format_version"}

    assert ablate("--set=epochs=3") == 1
    assert "other settings" in capsys.readouterr().err
    assert ablate("--training-share=.5") == 1
    assert "other data" in capsys.readouterr().err


def test_ablate_test_labels_affect_only_test_metrics(ablate, tmp_path, data, monkeypatch):
    exported = []
    monkeypatch.setattr("trainer.ablation.trials.export_bundle", lambda *a: exported.append(a[-1]))
    manifest = data / "labels.csv"
    test_labels = {"original": ("healthy", "oedema"), "swapped": ("oedema", "healthy")}
    for name, labels in test_labels.items():
        lines = [f"{label}/{n}.bmp,{label}," for label in ("healthy", "oedema") for n in range(5)]
        lines += [f"healthy/5.bmp,{labels[0]},test", f"oedema/5.bmp,{labels[1]},test"]
        manifest.write_text("\n".join(["file,label,split", *lines]))
        arguments = "--data", manifest, "--seeds=1", "--only=second", "--bundles"
        assert ablate(*arguments, output_name=name) == 0
    original, swapped = (read_rows(tmp_path / name / "ablation.csv") for name in test_labels)
    assert original[0] == swapped[0]
    assert float(original[1]["accuracy_mean"]) == 1 - float(swapped[1]["accuracy_mean"])
    assert exported == [tmp_path / name / "second/seed-42" for name in test_labels]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("trials.csv", "trial,patient\n1,2", "is not octviewer's ablate output"),
        ("second/seed-43/progress.json", "{}", "is not a trial of this study"),
        ("second/seed-43/recipe.json", '{"name": "mine"}', "is not a trial of this study"),
    ],
)
def test_ablate_foreign_file_fails_before_training(
    ablate, tmp_path, capsys, name, content, message
):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    before = read_directory(tmp_path / "out")
    assert ablate() == 1
    assert message in capsys.readouterr().err
    assert path.read_text() == content
    assert read_directory(tmp_path / "out") == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_ablate_non_utf8_directory_name_succeeds(ablate, tmp_path, data):
    dataset = data.rename(tmp_path / os.fsdecode(b"M\xfcller"))
    assert ablate("--data", dataset, "--seeds=1", "--only=first", "--set=epochs=1") == 0
    assert list_variants(tmp_path / "out") == ["first"]


def test_ablate_failing_variant_does_not_stop_others(ablate, tmp_path, capsys):
    variant = 'name = "first"\nsettings.network = { name = "baseline", backbone = "nonesuch" }'
    assert ablate("--seeds=1", study=STUDY.replace('name = "first"', variant)) == 1
    assert "first failed: cannot use the backbone nonesuch" in capsys.readouterr().err
    assert list_variants(tmp_path / "out") == ["second"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"second"', '"First"', "variant names must be unique"),
        ('"second"', '"../second"', "variants[1].name"),
        ("learning_rate", "learning_rat", "variant second: recipe physiospeck.toml"),
        ("learning_rate", "validation_share", "which all variants must share"),
        ("learning_rate", "patient_pattern", "which all variants must share"),
        ("seeds = 2", "seeds = 0", "seeds"),
        ("seeds = 2", "seeds =", "study study.toml"),
    ],
)
def test_ablate_invalid_study_fails_before_training(ablate, tmp_path, capsys, old, new, message):
    assert ablate(study=STUDY.replace(old, new)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
