import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import save_file

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.classification.heatmaps import CamMethod, normalize_heatmap
from octviewer.classification.library_cams import compute_library_heatmap
from octviewer.cli.main import main
from octviewer.core.errors import InputError
from octviewer.inference.torch_engine import TorchEngine
from octviewer.networks.factory import build_network
from octviewer.preprocessing.transform import Preprocessing
from octviewer.scans.pixels import build_bscan
from tests.support.commands import read_directory
from tests.support.toy_training import NETWORKS, write_recipe
from trainer.data.cache import BScanCache
from trainer.data.manifest import Example
from trainer.progress import ProgressReporter, read_progress
from trainer.recipe_files import load_recipe
from trainer.training.loop import Trainer, load_checkpoint
from trainer.training.run import _score_readable_examples


def stop_before_second_epoch(patch):
    train_epoch = Trainer._train_epoch

    def train_or_interrupt(trainer, dataset, epoch_index):
        if epoch_index == 1:
            raise KeyboardInterrupt
        return train_epoch(trainer, dataset, epoch_index)

    patch.setattr(Trainer, "_train_epoch", train_or_interrupt)


@pytest.mark.parametrize("network", NETWORKS)
def test_train_each_network_writes_working_bundle(
    train, network, tmp_path, synthetic_bscans, data, caplog
):
    assert train("run", network=network) == 0
    assert "broken.png: empty file" in caplog.text
    assert len(read_progress(tmp_path / "run").history) == 2
    bundle = load_classifier_bundle(tmp_path / "run/model")
    assert bundle.card.labels.names == ("HEALTHY", "OEDEMA")
    assert bundle.card.results["validation"]["all"].scans >= 2
    assert not any(b"site-packages" in file.read_bytes() for file in bundle.directory.iterdir())

    classifier = Classifier(bundle, "cpu")
    [result] = classifier.predict([build_bscan(synthetic_bscans["healthy"])])
    torch_outputs = TorchEngine(bundle, "cpu").run(np.stack([result.model_input] * 3))
    probabilities = torch_outputs["probabilities"][2]
    np.testing.assert_allclose(result.outputs["probabilities"], probabilities, atol=1e-3)
    layer = bundle.card.architecture.list_layers()[-1]
    method = CamMethod.GRAD_CAM_PLUS_PLUS
    reference = compute_library_heatmap(bundle, result.model_input, method, layer, 1)
    np.testing.assert_allclose(
        normalize_heatmap(result.outputs["heatmaps"][1]), normalize_heatmap(reference), atol=0.02
    )
    options = ["--model", bundle.directory, "--maps", "all", "--out", tmp_path / "out"]
    assert main(["analyze", *map(str, [data, *options])]) == 0


def test_score_readable_examples_skips_corrupt_file(classifier, scan_directory, caplog):
    examples = [Example(scan_directory / name, "NORMAL") for name in ("empty.jpg", "healthy.png")]
    scores = _score_readable_examples(classifier, examples)["all"]
    assert (scores.scans, scores.accuracy) == (1, 1)
    assert "empty.jpg: empty file" in caplog.text


def test_bscan_cache_replaced_file_of_same_size_is_decoded_again(tmp_path, synthetic_bscans):
    examples = [Example(tmp_path / "a.bmp", "NORMAL")]
    for image, skipped in ((synthetic_bscans["healthy"] * 0, 1), (synthetic_bscans["healthy"], 0)):
        Image.fromarray(image).save(examples[0].path)
        scans = BScanCache(tmp_path / "scans.h5", examples, Preprocessing(), ProgressReporter(None))
        assert len(scans.skipped) == skipped


@pytest.mark.usefixtures("no_export")
def test_train_resume_gives_identical_weights(train, tmp_path, monkeypatch, capsys):
    assert train("whole") == 0
    with monkeypatch.context() as patch:
        stop_before_second_epoch(patch)
        assert train("parts") == 130
    assert train("parts") == train("parts", "--resume", "epochs=3") == 1
    with FileLock(tmp_path / "parts/.octviewer.lock"):
        assert train("parts", "--resume") == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("add --resume", "other settings", "another process"))
    assert train("parts", "--resume") == 0
    uninterrupted, resumed = (
        torch.load(tmp_path / run / "checkpoint.pt") for run in ("whole", "parts")
    )
    torch.testing.assert_close(resumed["average"], uninterrupted["average"], rtol=0, atol=0)


@pytest.mark.usefixtures("no_export")
def test_train_early_stopping_keeps_best_epoch(train, tmp_path, monkeypatch):
    losses = iter([0.5, 0.3, 0.4, 0.6, 0.1])
    monkeypatch.setattr(Trainer, "_validate", lambda *_: {"validation_loss": next(losses)})
    assert train("run", "epochs=9", "patience=2") == 0
    state = torch.load(tmp_path / "run/checkpoint.pt")
    assert len(state["history"]) == 4
    assert not torch.equal(*(state[k]["head.output.weight"] for k in ("best_weights", "average")))


@pytest.mark.usefixtures("no_export")
@pytest.mark.parametrize("pretrained", [True, False])
def test_train_frozen_epochs_freezes_only_pretrained_backbone(
    train, tmp_path, monkeypatch, pretrained
):
    torch.manual_seed(42)
    recipe = load_recipe(str(write_recipe(tmp_path, "psf")))
    initial = build_network(recipe.network, 2, (32, 64)).backbone.state_dict()
    save_file(initial, file := tmp_path / "backbone.safetensors")
    settings = ["frozen_epochs=1", *[f"backbone_weights={file}"] * pretrained]

    def is_backbone_unchanged():
        weights = torch.load(tmp_path / "run/checkpoint.pt")["weights"]
        return all(torch.equal(weights[f"backbone.{name}"], initial[name]) for name in initial)

    with monkeypatch.context() as patch:
        stop_before_second_epoch(patch)
        assert train("run", *settings, network="psf") == 130
    assert is_backbone_unchanged() == pretrained
    assert train("run", "--resume", *settings, network="psf") == 0
    assert not is_backbone_unchanged()


def test_train_two_processes_write_one_model(arguments, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port} -m octviewer"
    recipe = load_recipe(str(write_recipe(tmp_path, "psf")))
    backbone = build_network(recipe.network, 2, (32, 64)).backbone
    torch.save(backbone.state_dict(), file := tmp_path / "backbone.pt")
    train = arguments("run", "frozen_epochs=1", f"backbone_weights={file}", network="psf")
    done = subprocess.run([sys.executable, *torchrun.split(), *train], capture_output=True)
    log = done.stderr.decode()
    assert done.returncode == 0, log
    assert "training on cpu in 2 processes" in log
    assert log.count("epoch 2,") == 1
    card = load_classifier_bundle(tmp_path / "run/model").card
    assert card.results["validation"]["all"].scans == sum(
        card.training.scans["validation"].values()
    )


def test_train_nan_loss_fails(train, capsys):
    assert train("run", "learning_rate=1e30") == 1
    assert "NaN" in capsys.readouterr().err


def test_train_empty_class_directory_fails(train, data, capsys):
    (data / "hole").mkdir()
    assert train("run") == 1
    assert "hole has no scans" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_FSIZE")
def test_train_write_failure_keeps_checkpoint(train, tmp_path, monkeypatch, capsys):
    import resource

    with monkeypatch.context() as patch:
        stop_before_second_epoch(patch)
        train("run")
    expected = (tmp_path / "run/checkpoint.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for name in ("checkpoint.pt", "scans.h5"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            assert train("run", "--resume") == 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert f"{name}: File too large" in capsys.readouterr().err
        (tmp_path / "run/scans.h5").unlink(missing_ok=True)
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == expected


@pytest.mark.parametrize(
    "name", ["recipe.json", "progress.json", "scans.h5", "checkpoint.pt", "duplicates.csv", "model"]
)
def test_train_foreign_file_in_output_directory_is_preserved(train, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text('{"epochs": 3}')
    assert train("run") == train("run", "--resume") == 1
    assert read_directory(tmp_path / "run") == {name: b'{"epochs": 3}'}


def test_train_output_inside_data_leaves_data_unchanged(train, data, capsys):
    expected = read_directory(data)
    assert train("data/run") == 1
    assert "inside the data set" in capsys.readouterr().err
    assert read_directory(data) == expected


def test_load_checkpoint_newer_format_raises(tmp_path):
    torch.save({"format_version": 3}, tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="needs a newer octviewer"):
        load_checkpoint(tmp_path / "checkpoint.pt")
