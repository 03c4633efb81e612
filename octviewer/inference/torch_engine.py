"""Running a model in torch, on CUDA or Apple's GPU."""

import gc
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octviewer.core.arrays import Float32Array
from octviewer.inference.bundle import Bundle
from octviewer.inference.engine import Engine, NamedArrays, concatenate_outputs

_OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED")
"""Only CUDA's allocator raises OutOfMemoryError; cuDNN, cuBLAS and MPS raise RuntimeError."""


class CudaGraphRunner:
    """Replays a forward pass as one CUDA graph, which avoids the kernel launch overhead.

    Accepts batches up to the size of `example`. Each call overwrites the previous call's outputs.
    """

    def __init__(self, forward: Callable[[Tensor], dict[str, Tensor]], example: Tensor) -> None:
        self._input = example
        self._graph = torch.cuda.CUDAGraph()
        gc.collect()  # an earlier model's graphs must not be freed during the capture
        torch.cuda.synchronize(example.device)
        stream = torch.cuda.Stream(example.device)
        with torch.cuda.device(example.device), torch.cuda.stream(stream):
            for _ in range(3):  # warm-up: cuDNN cannot select kernels during a capture
                forward(example)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = forward(example)

    def __call__(self, batch: Tensor) -> dict[str, Tensor]:
        self._input[: len(batch)].copy_(batch)
        self._graph.replay()
        return {name: output[: len(batch)] for name, output in self._outputs.items()}


class TorchEngine(Engine):
    """Halves `batch_size` after an out-of-memory error, and raises if one input does not fit."""

    _lock = Lock()
    """Shared by all instances: CUDA captures one graph at a time."""

    def __init__(self, bundle: Bundle[Any], device: str) -> None:
        self._torch_device = device
        self.device = device.partition(":")[0]
        is_cuda = self.device == "cuda"
        self.device_name = torch.cuda.get_device_name(device) if is_cuda else "Apple GPU"
        self.batch_size = 32
        self.uses_cuda_graphs = is_cuda
        self._graphs: dict[int, CudaGraphRunner] = {}
        self._module = bundle.load_module()
        with self._lock:
            self._module.to(device)
            if is_cuda:
                self._module.to(memory_format=torch.channels_last)

    def run(self, batch: Float32Array, output_names: Collection[str] | None = None) -> NamedArrays:
        outputs = []
        with self._lock:
            while len(batch):
                chunk = batch[: self.batch_size]
                try:
                    outputs.append(self._forward(torch.from_numpy(chunk), output_names))
                except RuntimeError as error:
                    is_out_of_memory = any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)
                    if len(chunk) == 1 or not is_out_of_memory:
                        raise
                    self.batch_size = len(chunk) // 2
                else:
                    batch = batch[len(chunk) :]
        return concatenate_outputs(outputs)

    @torch.inference_mode()
    def _forward(self, batch: Tensor, output_names: Collection[str] | None) -> NamedArrays:
        graph_failed = False
        if self.uses_cuda_graphs:
            with suppress(RuntimeError):
                outputs = _copy_to_host(self._replay_graph(batch), output_names)
                if all(np.isfinite(output).all() for output in outputs.values()):
                    return outputs
            # The module cannot be captured, overflows float16, or the graph does not fit in memory.
            graph_failed = True
            self.uses_cuda_graphs = False
            self._graphs.clear()
        outputs = _copy_to_host(self._module(batch.to(self._torch_device)), output_names)
        if graph_failed:
            logging.warning("this model runs without CUDA graphs and float16, so it is slower")
        return outputs

    def _replay_graph(self, batch: Tensor) -> dict[str, Tensor]:
        """There is one graph for single inputs, and one for all larger batches."""
        size = 1 if len(batch) == 1 else self.batch_size
        if size not in self._graphs:
            example = torch.zeros(size, *batch.shape[1:], device=self._torch_device)
            self._graphs[size] = CudaGraphRunner(self._module.forward_half_precision, example)
        return self._graphs[size](batch)


def _copy_to_host(outputs: dict[str, Tensor], names: Collection[str] | None) -> NamedArrays:
    return {
        name: output.cpu().numpy()
        for name, output in outputs.items()
        if names is None or name in names
    }
