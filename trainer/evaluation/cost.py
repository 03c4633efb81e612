"""A model's size, operation count, latency and memory."""

import subprocess
import sys

import msgspec
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from octviewer.classification.bundle import ClassifierBundle
from octviewer.classification.module import InferenceModule
from octviewer.inference.bundle import ONNX_FILE, WEIGHTS_FILE
from trainer.evaluation.metrics import ModelCost, Timing


def measure_cost(bundle: ClassifierBundle, device: str) -> ModelCost:
    network = InferenceModule.from_bundle(bundle).network
    shape = bundle.card.preprocessing.shape
    # The counter misses the operations in the CPU's fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 1, *shape))
    command = [sys.executable, "-P", "-m", "trainer.evaluation.timing"]
    command += [str(bundle.directory), device]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    return ModelCost(
        input=list(shape),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        weights_mb=(bundle.directory / WEIGHTS_FILE).stat().st_size / 1e6,
        onnx_mb=(bundle.directory / ONNX_FILE).stat().st_size / 1e6,
        gflops=counter.get_total_flops() / 1e9,
        gmacs=counter.get_total_flops() / 2e9,
        # The largest batch may run out of memory, which must not fail the evaluation.
        timing=None if process.returncode else msgspec.json.decode(process.stdout, type=Timing),
    )
