import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from octviewer.inference.engine import OnnxEngine
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.preprocessing import flatten_bscan
from tests.support.commands import run_command
from tests.support.mask_sets import RETINA_CLASSES, draw_band, write_mask_set
from trainer.progress import FINISHED_STAGE, SegmentationResult, read_progress
from trainer.segmentation import loop, run

SETTINGS = (
    *("widths=[4,4,4,4,4]", "steps=4", "checkpoint_count=2", "max_minutes=", "teacher="),
    *("simulated_per_batch=1", "simulated_per_step=1", "masked_per_batch=1", "start_from="),
    *("simulation_pool_size=2", "pseudo_label_start=0.5", "validation_fraction=0.15"),
    *(f"mask_classes.retina={RETINA_CLASSES}", "credits.set=Used"),
)


def train(data, run_directory, *settings, recipe="segmentation"):
    options = [s if s[0] == "-" else f"--set={s}" for s in (*SETTINGS, *settings)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(run, "SIMULATED_VALIDATION_COUNT", 1)
        return run_command(
            "train", "--recipe", recipe, "--data", data, "--out", run_directory, *options
        )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "set"
    write_mask_set(directory, train=["p1_1", "p3_1", "p2_1"], test=["p7_1"])
    (directory / "test" / "images" / "p7_1.png").write_text("must not be decoded")
    return directory


@pytest.fixture(scope="module")
def finished_run(data):
    assert train(data, data.parent / "run") == 0
    return data.parent / "run"


@pytest.fixture
def exports(monkeypatch):
    """Record each (card, weights) instead of exporting it, which takes most of a run's time."""
    calls = []
    monkeypatch.setattr(run, "write_bundle", lambda b, weights: calls.append((b.card, weights)))
    monkeypatch.setattr(run, "score_bundle", lambda bundle, *_: {"IRF": len(bundle.card.name)})
    return calls


def test_train_writes_bundle_history_and_result(finished_run):
    card = load_segmentation_bundle(finished_run).card
    assert (card.widths, card.credits) == ((4,) * 5, {"set": "Used"})
    progress = read_progress(finished_run)
    assert progress.stage == FINISHED_STAGE
    assert [row["step"] for row in progress.history] == [2, 4]
    assert progress.history[1].keys() >= {"train_loss", "validation_loss", "validation_dice"}
    assert "IRF, set" in progress.segmentation_result.saved


def test_exported_onnx_matches_torch(finished_run):
    bundle = load_segmentation_bundle(finished_run)
    images = [flatten_bscan(draw_band(seed, 10 * seed)[0])[0] for seed in range(3)]
    batch = np.stack(images)[:, None].astype(np.float32)
    with torch.no_grad():
        expected = bundle.load_module()(torch.from_numpy(batch))
    outputs = OnnxEngine(bundle).run(batch)
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        np.testing.assert_allclose(output, expected[name], atol=2e-3)


def test_train_resumed_after_interrupt_gives_same_weights(
    data, finished_run, tmp_path, exports, monkeypatch, caplog
):
    train_step = loop.SegmentationTrainer._train_step

    def interrupt_last_step(trainer):
        if trainer.step == 3:
            raise KeyboardInterrupt
        return train_step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(loop.SegmentationTrainer, "_train_step", interrupt_last_step)
        assert train(data, tmp_path) == 130
    assert len(read_progress(tmp_path).history) == 1
    assert train(data, tmp_path, "--resume") == 0
    expected = load_file(finished_run / "model" / "weights.safetensors")
    torch.testing.assert_close(dict(exports[0][1]), expected, rtol=0, atol=0)
    assert "skipped" not in caplog.text


def test_train_existing_run_is_not_overwritten(data, finished_run, tmp_path, capsys):
    checkpoint = (finished_run / "checkpoint.pt").read_bytes()
    assert train(data, finished_run) == 1
    assert "add --resume" in capsys.readouterr().err
    assert train(data, finished_run, "--resume", "seed=5") == 1
    assert "other settings" in capsys.readouterr().err
    assert train(data, data / "run") == 1
    assert "inside the data set" in capsys.readouterr().err
    assert (finished_run / "checkpoint.pt").read_bytes() == checkpoint


def test_train_resume_with_changed_mask_fails(data, finished_run, tmp_path, capsys):
    masks = shutil.copytree(data, tmp_path / "set") / "train" / "masks"
    shutil.copy(masks / "p1_1.png", masks / "p3_1.png")
    assert train(tmp_path / "set", shutil.copytree(finished_run, tmp_path / "run"), "--resume") == 1
    assert "the data has changed" in capsys.readouterr().err


def test_fine_tune_uses_initial_weights_and_teacher(
    data, finished_run, tmp_path, exports, monkeypatch
):
    networks = []
    predict_logits = loop.predict_logits

    def record_network(network, images):
        networks.append(network)
        return predict_logits(network, images)

    monkeypatch.setattr(loop, "predict_logits", record_network)
    settings = [f"start_from={finished_run}", f"teacher={finished_run}", "pseudo_label_start=0"]
    settings += ["steps=1", "learning_rate=1e-6", "seed=9", "name=a"]
    assert train(data, tmp_path, *settings, recipe="segmentation-fine-tune") == 0
    [(card, weights)] = exports
    initial = load_file(finished_run / "model" / "weights.safetensors")
    assert 0 < (weights["head.weight"] - initial["head.weight"]).abs().max() < 1e-5
    assert torch.equal(networks[0].head.weight, initial["head.weight"])
    assert networks[0].head.weight.requires_grad  # unlike the moving average
    assert str(finished_run.parent) not in json.dumps(card.recipe)
    assert read_progress(tmp_path).segmentation_result.is_worse


def test_fine_tune_other_widths_fails_before_writing(data, finished_run, tmp_path, capsys):
    assert train(data, tmp_path / "run", f"start_from={finished_run}", "widths=[8,8,8,8,8]") == 1
    assert "set widths to [4, 4, 4, 4, 4]" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_train_max_minutes_shortens_each_epoch(data, tmp_path, exports):
    assert train(data, tmp_path, "steps=1000", "max_minutes=1e-9", "simulated_per_batch=0") == 0
    assert [row["step"] for row in read_progress(tmp_path).history] == [1, 2]


def test_segmentation_result_summary_compares_with_starting_model():
    assert "WORSE than" in SegmentationResult({"IRF": 0.5}, {"IRF": 0.6}).format_summary()
    assert not SegmentationResult({"IRF": 0.7}, {"IRF": 0.6}).is_worse
    assert "not scored" in SegmentationResult({}).format_summary()
