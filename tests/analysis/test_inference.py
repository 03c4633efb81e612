import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.classifier import Classifier
from octviewer.core.errors import InputError
from octviewer.inference import engine as engine_module
from octviewer.inference.bundle import Bundle, ModelCard
from octviewer.inference.devices import FallbackEngine, create_engine
from octviewer.inference.engine import PROVIDERS, Provider
from octviewer.inference.module import EngineModule
from octviewer.inference.torch_engine import TorchEngine
from octviewer.scans.pixels import build_bscan

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.fixture(scope="module")
def batch(classifier, synthetic_bscans):
    results = classifier.predict([build_bscan(image) for image in synthetic_bscans.values()])
    return np.stack([result.model_input for result in results])


@pytest.fixture(scope="module")
def expected(classifier, batch):
    return classifier.engine.run(batch)


@pytest.fixture
def torch_engine(classifier):
    return TorchEngine(classifier.bundle, "cpu")


def assert_same_probabilities(outputs, expected, atol=1e-3):
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=atol)


def test_torch_engine_all_outputs_match_onnx(torch_engine, batch, expected):
    outputs = torch_engine.run(batch)
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(outputs[name], values, atol=2e-3 * abs(values).max())


def test_engine_output_names_returns_only_those(classifier, torch_engine, batch):
    for engine in (classifier.engine, torch_engine):
        assert list(engine.run(batch[:1], ["quality", "no_such_head"])) == ["quality"]
        assert engine.run(batch[:1], ["no_such_head"]) == {}


@pytest.mark.parametrize(("max_batch_size", "fell_back"), [(1, False), (0, True)])
def test_engine_out_of_memory_returns_every_row(
    classifier, torch_engine, batch, expected, monkeypatch, max_batch_size, fell_back
):
    forward = torch_engine._forward

    def forward_with_oom(inputs, output_names):
        if len(inputs) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(inputs, output_names)

    monkeypatch.setattr(torch_engine, "_forward", forward_with_oom)
    engine = FallbackEngine(classifier.bundle, torch_engine)
    assert_same_probabilities(engine.run(batch), expected)
    assert ("out of memory" in engine.fallback_reason) == fell_back


def test_module_half_precision_keeps_probabilities_and_heatmap(classifier, batch, expected):
    with torch.inference_mode():
        half = classifier.bundle.load_module().forward_half_precision(torch.from_numpy(batch[1:2]))
    np.testing.assert_allclose(half["probabilities"][0], expected["probabilities"][1], atol=0.01)
    label = expected["probabilities"][1].argmax()
    heatmaps = half["heatmaps"][0, label].ravel(), expected["heatmaps"][1, label].ravel()
    assert np.corrcoef(*heatmaps)[0, 1] > 0.999


@pytest.mark.parametrize("fault", ["capture", "overflow"])
def test_torch_engine_graph_failure_runs_eagerly(torch_engine, batch, expected, monkeypatch, fault):
    def replay_graph(inputs):
        if fault == "overflow":
            return {"probabilities": inputs * torch.inf}
        raise RuntimeError("operation not permitted when stream is capturing")

    torch_engine.uses_cuda_graphs = True
    monkeypatch.setattr(torch_engine, "_replay_graph", replay_graph)
    assert_same_probabilities(torch_engine.run(batch), expected)


@requires_cuda
def test_create_engine_auto_with_cuda_matches_cpu(classifier, batch, expected):
    engine = create_engine(classifier.bundle, "auto")
    for rows in (np.s_[:], np.s_[:1], np.s_[1:], np.s_[2:]):
        reference = {"probabilities": expected["probabilities"][rows]}
        assert_same_probabilities(engine.run(batch[rows]), reference, atol=0.01)
    assert (engine.device, engine.fallback_reason) == ("cuda", "")
    assert engine.active_engine.uses_cuda_graphs


@pytest.fixture(params=["__init__", "_forward"])
def broken_gpu(request, monkeypatch):
    """An old driver fails at initialization, and an unsupported card at the first kernel."""

    def initialize_on_cpu(self, bundle, device):
        initialize(self, bundle, "cpu")

    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider...")

    initialize = TorchEngine.__init__
    monkeypatch.setattr("octviewer.inference.devices.find_gpu", lambda: "cuda")
    monkeypatch.setattr(TorchEngine, "__init__", initialize_on_cpu)
    monkeypatch.setattr(TorchEngine, request.param, fail)


@pytest.mark.usefixtures("broken_gpu")
def test_create_engine_auto_with_broken_gpu_uses_cpu_and_logs_reason(
    classifier, batch, expected, caplog
):
    engine = create_engine(classifier.bundle, "auto")
    reason = "the device cuda is not available: CUDA error: no kernel image is available"
    assert (engine.device, engine.fallback_reason) == ("cpu", reason)
    assert caplog.messages == [f"using the CPU, because {reason}"]
    assert_same_probabilities(engine.run(batch), expected)


@pytest.mark.usefixtures("broken_gpu")
def test_create_engine_explicit_broken_gpu_raises_reason(classifier):
    with pytest.raises(InputError, match=r"cuda is not available: .* no kernel image"):
        create_engine(classifier.bundle, "cuda")


@pytest.fixture
def fake_provider(monkeypatch):
    monkeypatch.setattr("octviewer.inference.devices.find_gpu", lambda: None)
    monkeypatch.setitem(PROVIDERS, "directml", Provider("GPU", "CPUExecutionProvider", {}))


@pytest.mark.usefixtures("fake_provider")
def test_provider_engine_failure_after_probe_falls_back_to_cpu(classifier, batch, expected):
    engine = create_engine(classifier.bundle)
    assert_same_probabilities(engine.run(batch), expected)
    assert (engine.device, engine.device_name) == ("directml", "GPU")
    engine.active_engine._session = None
    assert_same_probabilities(engine.run(batch), expected)
    assert (engine.device, engine.device_name) == ("cpu", "CPU (GPU failed)")


@pytest.mark.usefixtures("fake_provider")
def test_provider_engine_wrong_outputs_raises(classifier, monkeypatch):
    run = engine_module.ProviderEngine.run
    monkeypatch.setattr(engine_module.ProviderEngine, "run", lambda self, x: run(self, x / 2))
    with pytest.raises(InputError, match=r"directml is not available: .* differs from the CPU"):
        create_engine(classifier.bundle, "directml")


def test_classifier_on_cpu_imports_no_torch_and_writes_no_telemetry(tmp_path):
    code = (
        "import sys; from octviewer.analysis.service import load_model;"
        "load_model(device='cpu'); sys.exit('torch' in sys.modules)"
    )
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list(tmp_path.iterdir()) == []


class ArgmaxCard(ModelCard, frozen=True, tag_field="task", tag="argmax"):
    pass


class ArgmaxModule(EngineModule):
    def forward(self, batch):
        return {"mask": batch.argmax(1)}


class ArgmaxBundle(Bundle[ArgmaxCard]):
    task = "argmax"
    input_shape = (3, 8, 8)

    def load_module(self):
        return ArgmaxModule()


@pytest.mark.parametrize("device", ["cpu", "torch", pytest.param("cuda", marks=requires_cuda)])
def test_engine_bundle_of_another_task_returns_its_outputs(tmp_path, device):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        argmax (float[batch, 3, 8, width] images) => (int64[batch, 8, width] mask) {
            mask = ArgMax <axis = 1, keepdims = 0> (images)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "weights.safetensors").touch()
    card = {"format_version": 2, "task": "argmax", "name": "test"}
    (tmp_path / "card.json").write_text(json.dumps(card))
    bundle = ArgmaxBundle.load(tmp_path, ArgmaxCard)
    engine = TorchEngine(bundle, "cpu") if device == "torch" else create_engine(bundle, device)
    batch = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
    np.testing.assert_array_equal(engine.run(batch)["mask"], batch.argmax(1))
    assert ArgmaxBundle.list_shipped() == {}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("card.json", json.dumps({"format_version": 99}), "newer octviewer"),
        ("card.json", json.dumps({"format_version": 2, "task": "other"}), "not a classification"),
        ("card.json", "{", "not a valid card"),
        ("model.onnx", "text", "model.onnx is corrupt"),
        ("weights.safetensors", None, "has no weights.safetensors"),
    ],
)
def test_bundle_invalid_file_raises_cause(classifier, tmp_path, name, content, cause):
    directory = shutil.copytree(classifier.bundle.directory, tmp_path / "model")
    (directory / name).unlink()
    if content:
        (directory / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        Classifier(load_classifier_bundle(directory), "cpu").load()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a name")
def test_bundle_non_utf8_directory_loads(classifier, batch, expected, tmp_path):
    directory = shutil.copytree(classifier.bundle.directory, tmp_path / os.fsdecode(b"M\xfcller"))
    bundle = load_classifier_bundle(directory)
    for engine in (create_engine(bundle, "cpu"), TorchEngine(bundle, "cpu")):
        assert_same_probabilities(engine.run(batch), expected)
