"""The engine interface, and its ONNX Runtime implementations."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.core.errors import InputError
from octviewer.inference.bundle import ONNX_FILE, Bundle

NamedArrays = dict[str, np.ndarray]
_PROVIDER_TOLERANCE = 0.01
"""As a fraction of each output's largest magnitude."""


class Engine(ABC):
    """Runs a bundle's network. Thread-safe."""

    device = "cpu"
    """The device type in use: `cpu`, `cuda`, `mps`, `directml` or `coreml`."""
    device_name = "CPU"
    fallback_reason = ""
    """Why the CPU is used although a GPU was found or requested."""
    batch_size = 1
    """The most efficient batch size. `run` accepts any."""

    @abstractmethod
    def run(self, batch: Float32Array, output_names: Collection[str] | None = None) -> NamedArrays:
        """The requested outputs that the network has (default: all), each with a batch axis."""


class OnnxEngine(Engine):
    """One thread per call: concurrent calls scale better than intra-operator parallelism."""

    def __init__(self, bundle: Bundle[Any]) -> None:
        path = bundle.directory / ONNX_FILE
        model = bundle.read_onnx()
        try:
            self._session = import_onnxruntime().InferenceSession(
                model, _create_session_options(), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
            raise InputError(f"{path} is corrupt") from error
        input_shape = self._session.get_inputs()[0].shape[1:]
        shapes = {output.name: tuple(output.shape[1:]) for output in self._session.get_outputs()}
        input_matches = len(input_shape) == len(bundle.input_shape) and all(
            size == expected or not isinstance(size, int)  # a dynamic axis has a name
            for size, expected in zip(input_shape, bundle.input_shape, strict=True)
        )
        if not input_matches or not bundle.output_shapes.items() <= shapes.items():
            raise InputError(f"{path} does not match its card")

    def run(self, batch: Float32Array, output_names: Collection[str] | None = None) -> NamedArrays:
        return _run_session(self._session, batch, output_names)


@dataclass(frozen=True)
class Provider:
    """An ONNX Runtime execution provider, which uses a GPU without torch."""

    title: str
    name: str
    options: Mapping[str, str]

    @property
    def is_installed(self) -> bool:
        return self.name in import_onnxruntime().get_available_providers()


PROVIDERS = {
    "directml": Provider("GPU (DirectML)", "DmlExecutionProvider", {}),
    # The older model format and the Neural Engine compute in 16 bits.
    "coreml": Provider(
        "GPU (Core ML)",
        "CoreMLExecutionProvider",
        {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
    ),
}


class ProviderEngine(Engine):
    """Drivers vary, so the constructor raises unless the provider reproduces the CPU's outputs."""

    def __init__(self, bundle: Bundle[Any], device: str) -> None:
        provider = PROVIDERS[device]
        if not provider.is_installed:
            raise RuntimeError(f"{provider.name} is not installed")
        batch = create_probe_batch(bundle)
        expected = OnnxEngine(bundle).run(batch)
        self.device = device
        self.device_name = provider.title
        self._lock = Lock()  # DirectML does not support concurrent calls
        options = _create_session_options()
        options.enable_mem_pattern = False  # unsupported by DirectML
        options.add_free_dimension_override_by_name("batch", 1)  # both prefer static shapes
        self._session = import_onnxruntime().InferenceSession(
            bundle.read_onnx(), options, [provider.name], [dict(provider.options)]
        )
        self._session.disable_fallback()
        if provider.name not in self._session.get_providers():
            raise RuntimeError(f"{provider.name} failed to initialize")
        for name, output in self.run(batch).items():
            tolerance = _PROVIDER_TOLERANCE * np.abs(expected[name]).max() + 1e-6
            is_close = np.isclose(output, expected[name], rtol=0, atol=tolerance)
            # An integer output is an argmax, which rounding can flip.
            if output.dtype.kind == "f" and not is_close.all():
                raise RuntimeError(f"the output {name} differs from the CPU's")

    def run(self, batch: Float32Array, output_names: Collection[str] | None = None) -> NamedArrays:
        with self._lock:
            outputs = [_run_session(self._session, item[None], output_names) for item in batch]
        return concatenate_outputs(outputs)


def create_probe_batch(bundle: Bundle[Any]) -> Float32Array:
    """One input of noise, to test a device."""
    return np.random.default_rng(0).standard_normal((1, *bundle.input_shape), np.float32)


def concatenate_outputs(outputs: list[NamedArrays]) -> NamedArrays:
    if len(outputs) == 1:
        return outputs[0]
    return {name: np.concatenate([part[name] for part in outputs]) for name in outputs[0]}


def import_onnxruntime() -> Any:
    # Unless this is set before the import, ONNX Runtime creates a device ID and sends telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _create_session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _run_session(
    session: Any, batch: Float32Array, output_names: Collection[str] | None
) -> NamedArrays:
    names = [output.name for output in session.get_outputs()]
    names = [name for name in names if output_names is None or name in output_names]
    if not names:  # ONNX Runtime would return every output
        return {}
    return dict(zip(names, session.run(names, {session.get_inputs()[0].name: batch}), strict=True))
