"""Fine-tuning and distillation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.card import Scores
from octviewer.classification.classifier import Classifier
from octviewer.classification.module import InferenceModule
from octviewer.core.errors import InputError
from octviewer.core.files import write_json
from octviewer.scans.pixels import build_bscan
from tests.support.commands import run_command
from trainer.data.manifest import Example
from trainer.data.splits import split_examples
from trainer.progress import ValidationResult, read_progress
from trainer.recipe_files import RECIPE_FILENAME, load_recipe
from trainer.run_directory import CHECKPOINT_FILENAME
from trainer.scoring import analyze_examples
from trainer.training.distillation import TeacherEnsemble
from trainer.training.initialization import initialize_network, interpolate_with_initial_weights
from trainer.training.run import _score_starting_model, resolve_recipe

TOY_BUNDLE = Path(__file__).parents[1] / "released/bundle-1"


@pytest.fixture
def fine_tune(data, tmp_path):
    """Return a function that fine-tunes `TOY_BUNDLE` into `tmp_path/run`."""
    recipe_path = tmp_path / "start.json"
    write_json(recipe_path, load_classifier_bundle(TOY_BUNDLE).card.training.recipe)
    argv = ["train", "--data", data, "--recipe", recipe_path, "--out", tmp_path / "run"]
    argv.append(f"--set=start_from={TOY_BUNDLE}")
    return lambda *settings: run_command(*argv, *(f"--set={setting}" for setting in settings))


def load_recipe_with_labels(labels, *settings):
    recipe = load_recipe("physiospeck", settings)
    return replace(recipe, labels=recipe.labels.restrict_to(labels))


def test_initialize_network_keeps_weights_of_shared_labels(classifier):
    network = initialize_network(
        load_recipe_with_labels(["NORMAL", "MH", "ERM"], "start_from=physiospeck"), resuming=False
    ).eval()
    inputs, names = torch.randn(1, 1, 128, 352), classifier.card.labels.names
    shipped = InferenceModule.from_bundle(load_classifier_bundle()).network(inputs)
    expected = shipped.evidence[:, [names.index("NORMAL"), names.index("MH")]]
    torch.testing.assert_close(network(inputs).evidence[:, :2], expected)


@pytest.mark.parametrize(
    ("present", "settings", "count"),
    [
        ({"NORMAL", "DME"}, [], 9),
        ({"DME"}, [], 9),
        ({"NORMAL", "ERM"}, [], 10),
        ({"NORMAL", "DME"}, ["keep_labels=false"], 2),
        ({"GOOD", "BLURRED"}, [], 2),
    ],
)
def test_resolve_recipe_inherits_labels_missing_from_data(tmp_path, present, settings, count):
    labels = resolve_recipe(load_recipe("fine-tune", settings), present, tmp_path).labels
    assert present <= set(labels.names)
    assert len(labels.names) == count


def test_resolve_recipe_started_run_keeps_its_labels(tmp_path):
    started = load_recipe_with_labels(["NORMAL", "DME"], "start_from=physiospeck")
    write_json(tmp_path / RECIPE_FILENAME, started)
    (tmp_path / CHECKPOINT_FILENAME).touch()
    requested = load_recipe("physiospeck", ["start_from=physiospeck"])
    assert resolve_recipe(requested, {"NORMAL", "DME"}, tmp_path) == started


def test_interpolation_keeps_fraction_of_initial_weights(classifier):
    recipe = load_recipe_with_labels(
        classifier.card.labels.names,
        "start_from=physiospeck",
        "keep_start=0.25",
        "input_check=true",
    )
    start = InferenceModule.from_bundle(classifier.bundle).network.state_dict()
    mixed = interpolate_with_initial_weights(
        {name: 0 * weights for name, weights in start.items()}, recipe
    )
    torch.testing.assert_close(mixed["head.output.weight"], start["head.output.weight"] / 4)


def test_interpolation_leaves_new_label_unchanged(classifier):
    recipe = load_recipe_with_labels(["NORMAL", "ERM"], "start_from=physiospeck", "keep_start=0.5")
    tuned = {
        name: 0 * w + 1
        for name, w in initialize_network(recipe, resuming=False).state_dict().items()
    }
    normal, new = interpolate_with_initial_weights(tuned, recipe)["head.output.weight"]
    assert (new == 1).all()
    assert (normal != 1).all()


def test_teacher_probabilities_match_classifier(classifier, synthetic_bscans):
    [result] = classifier.predict([build_bscan(synthetic_bscans["oedema"])])
    preprocessing, names = classifier.card.preprocessing, classifier.card.labels.names
    images = torch.from_numpy(result.model_input * preprocessing.std + preprocessing.mean)
    distilled = TeacherEnsemble(load_recipe_with_labels(["DME", "NORMAL"], "teacher=physiospeck"))(
        images[None]
    ).softmax(1)
    expected = result.outputs["probabilities"][[names.index("NORMAL"), names.index("DME")]]
    np.testing.assert_allclose(distilled[0], expected / expected.sum(), atol=1e-3)


@pytest.mark.usefixtures("no_export")
def test_train_with_teacher_changes_weights(train, data, tmp_path):
    (data / "healthy").rename(data / "normal")
    (data / "oedema").rename(data / "dme")
    assert train("alone") == train("taught", "teacher=physiospeck") == 0
    plain, distilled = (torch.load(tmp_path / run / "checkpoint.pt") for run in ("alone", "taught"))
    assert distilled["history"][0]["train_loss"] > plain["history"][0]["train_loss"]
    assert not torch.equal(*(run["weights"]["head.output.weight"] for run in (plain, distilled)))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("teacher=physiospeck", "lacks the labels HEALTHY, OEDEMA"),
        ("start_from=physiospeck", "has another network"),
        ("network.backbone=resnet_18", "Unknown model"),
    ],
)
def test_train_incompatible_bundle_or_backbone_names_cause(train, capsys, setting, cause):
    assert train("run", setting) == 1
    assert cause in capsys.readouterr().err


def test_initialize_network_incomplete_backbone_weights_raises(tmp_path):
    torch.save({"model.0.conv.weight": torch.zeros(16, 3, 3, 3)}, file := tmp_path / "few.pt")
    with pytest.raises(InputError, match="backbone tensors"):
        initialize_network(load_recipe("psf-paper", [f"backbone_weights={file}"]), resuming=False)


def test_resolve_recipe_single_unknown_label_raises(tmp_path):
    with pytest.raises(InputError, match=r"set label_map\.NO_DME"):
        resolve_recipe(load_recipe("fine-tune"), {"NO_DME"}, tmp_path)


def test_resolve_recipe_inherits_auxiliary_heads(tmp_path, classifier):
    recipe = load_recipe("fine-tune", ['network.findings=["A"]'])
    assert resolve_recipe(recipe, {"DME"}, tmp_path).network == classifier.card.architecture


def test_train_single_label_reports_saved_and_initial_model(fine_tune, data, tmp_path, caplog):
    """`keep_start` changes the weights, so metrics from before it would not be the bundle's."""
    shutil.rmtree(data / "healthy")
    card = load_classifier_bundle(TOY_BUNDLE).card
    assert fine_tune("keep_start=0.9", "learning_rate=0.1", "impostors=0") == 0

    bundle = load_classifier_bundle(tmp_path / "run")
    progress = read_progress(tmp_path / "run")
    assert bundle.card.labels.names == card.labels.names
    assert progress.result.saved == bundle.card.results["validation"]["all"]
    assert progress.result.initial.scans == progress.result.saved.scans
    assert "the starting model's" in caplog.text
    examples = split_examples(data, load_recipe(str(tmp_path / "run/recipe.json")))
    results = analyze_examples(Classifier(bundle), [e for e in examples if e.split == "validation"])
    index = card.labels.names.index("OEDEMA")
    saved_loss = -np.mean([np.log(r.prediction.probabilities[index]) for r in results])
    best_epoch = progress.history[bundle.card.training.best_epoch - 1]
    assert best_epoch["validation_loss"] == pytest.approx(saved_loss, abs=1e-3)


def test_train_trainable_auxiliary_heads_leaves_other_weights_unchanged(
    fine_tune, tmp_path, capsys
):
    settings = ["input_check=true", "input_faults=0.3"]
    assert fine_tune(*settings, 'trainable=["typo"]') == 1
    assert "trainable names typo" in capsys.readouterr().err
    assert fine_tune(*settings, 'trainable=["auxiliary_heads"]') == 0
    checkpoint = torch.load(tmp_path / "run/checkpoint.pt")
    initial = load_classifier_bundle(TOY_BUNDLE).load_module().network.state_dict()
    torch.testing.assert_close(
        {n: checkpoint["weights"][n] for n in initial}, dict(initial), rtol=0, atol=0
    )
    bundle = load_classifier_bundle(tmp_path / "run")
    assert bundle.card.calibration == load_classifier_bundle(TOY_BUNDLE).card.calibration
    updated_parameters = checkpoint["optimizer"]["state"]
    assert len(updated_parameters) == len(checkpoint["weights"].keys() - initial) > 0


def test_score_starting_model_unknown_label_counts_as_error(classifier, scan_directory):
    examples = [Example(scan_directory / "healthy.png", label) for label in ("NORMAL", "NO_DME")]
    assert _score_starting_model(classifier, examples).recall == {"NORMAL": 1, "NO_DME": 0}
    assert _score_starting_model(classifier, examples[1:]) is None


@pytest.mark.parametrize(
    ("initial", "expected"), [(0.85, "WORSE than"), (0.5, "the same as"), (0.4, "higher than")]
)
def test_format_summary_compares_with_starting_model(initial, expected):
    saved = Scores(20, 0.5, 0.5, 0, None, 0, 0, None, {"DME": 0.5})
    summary = ValidationResult(saved, replace(saved, balanced_accuracy=initial)).format_summary()
    assert f"50.0% balanced accuracy on 20 validation scans, {expected} the starting" in summary
