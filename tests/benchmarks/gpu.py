"""The paper-size network on CUDA against eager PyTorch: `python -m tests.benchmarks.gpu [PATH...]`.

With paths, it also measures the end-to-end throughput of the shipped model on their scans.
"""

import sys
import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from msgspec.structs import replace
from safetensors.torch import save_file

from octviewer.analysis.service import load_model
from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.classification.card import Calibration
from octviewer.inference.bundle import WEIGHTS_FILE
from octviewer.inference.devices import create_engine
from octviewer.networks.factory import build_network
from octviewer.networks.settings import PhysioSpeckSettings
from octviewer.preprocessing.transform import Preprocessing
from octviewer.scans.discovery import find_scans


def measure_ms(function):
    timeit.timeit(function, number=10)  # warm-up
    return 1000 * timeit.timeit(function, number=100) / 100


@torch.inference_mode()
def run_eager(network, batch):
    return network(batch.cuda()).logits.cpu()


def compare_with_eager(bundle_directory):
    card = replace(
        load_classifier_bundle().card,
        architecture=PhysioSpeckSettings(),
        preprocessing=Preprocessing(),
        calibration=Calibration(),
    )
    network = build_network(card.architecture, len(card.labels.names), card.preprocessing.shape)
    save_file(network.state_dict(), bundle_directory / WEIGHTS_FILE)
    bundle = ClassifierBundle(bundle_directory, card)
    engine = create_engine(bundle, "cuda")
    network.eval().cuda()
    print(engine.device_name)
    for size in (1, 32):
        batch = torch.randn(size, *bundle.input_shape)
        engine_ms = measure_ms(partial(engine.run, batch.numpy()))
        eager_ms = measure_ms(partial(run_eager, network, batch))
        print(f"batch {size}: {engine_ms:.2f} ms with heatmaps, eager {eager_ms:.2f} ms", end=", ")
        print(f"{eager_ms / engine_ms:.1f}×")


def measure_throughput(paths):
    service = load_model(device="auto")
    for name in ("first pass", "second pass"):
        start = time.perf_counter()
        count = sum(1 for _ in service.analyze_files(find_scans(paths), heatmaps=True))
        rate = count / (time.perf_counter() - start)
        print(f"{name}: {count} B-scans, {rate:.0f}/s on {service.classifier.engine.device_name}")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        compare_with_eager(Path(directory))
    if sys.argv[1:]:
        measure_throughput([Path(name) for name in sys.argv[1:]])
