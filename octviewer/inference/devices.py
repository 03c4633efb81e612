"""Device selection and CPU fallback. torch takes seconds to import, so only a GPU imports it."""

import ctypes
import logging
import platform
import re
import sys
from collections.abc import Collection
from threading import Lock
from typing import Any, Self

from octviewer.core.arrays import Float32Array
from octviewer.core.edition import is_full_edition, require_full_edition
from octviewer.core.errors import InputError
from octviewer.inference.bundle import Bundle
from octviewer.inference.engine import (
    PROVIDERS,
    Engine,
    NamedArrays,
    OnnxEngine,
    ProviderEngine,
    create_probe_batch,
)


def find_gpu() -> str | None:
    """The torch device type that the driver reports, without importing torch."""
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else None
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return "cuda" if driver.cuInit(0) == 0 else None


def list_candidate_devices(device: str) -> list[str]:
    """The devices that `device` can resolve to, in order of preference."""
    if device == "auto":
        gpu = find_gpu() if is_full_edition() else None
        providers = [name for name, provider in PROVIDERS.items() if provider.is_installed]
        return [*filter(None, [gpu]), *providers, "cpu"]
    if re.fullmatch(r"mps|cuda(:\d+)?", device):
        require_full_edition(f"the device {device}")
    elif device not in ("cpu", *PROVIDERS):
        raise InputError(
            f"unknown device {device}: use auto, cpu, cuda, cuda:N, mps, {' or '.join(PROVIDERS)}"
        )
    return [device]


def create_engine(bundle: Bundle[Any], device: str = "auto") -> Engine:
    """A GPU must complete one inference. If it fails, `auto` uses the CPU and others raise."""
    failures: list[str] = []
    for candidate in list_candidate_devices(device):
        if candidate == "cpu":
            return _create_cpu_engine(bundle, "; ".join(failures))
        try:
            return FallbackEngine(bundle, _create_gpu_engine(bundle, candidate))
        except InputError:
            raise
        except Exception as error:  # drivers, torch and ONNX Runtime raise many types
            failures.append(f"the device {candidate} is not available: {_format_error(error)}")
    raise InputError(failures[0])


class BundleRunner[BundleT: Bundle[Any]]:
    """Thread-safe. Without `engine`, one is created on `device` when it is first needed."""

    def __init__(
        self, bundle: BundleT, device: str = "auto", *, engine: Engine | None = None
    ) -> None:
        self.bundle = bundle
        self.device = device
        self._engine = engine
        self._lock = Lock()

    @property
    def is_loaded(self) -> bool:
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        with self._lock:
            self._engine = self._engine or create_engine(self.bundle, self.device)
            return self._engine

    def load(self) -> Self:
        """Create the engine now, so that an invalid bundle or device raises here."""
        _ = self.engine
        return self


class FallbackEngine(Engine):
    """Runs on `gpu_engine` until it raises, and on the CPU from then on."""

    def __init__(self, bundle: Bundle[Any], gpu_engine: Engine) -> None:
        self._bundle = bundle
        self._lock = Lock()
        self._activate(gpu_engine)

    def run(self, batch: Float32Array, output_names: Collection[str] | None = None) -> NamedArrays:
        engine = self.active_engine
        if not engine.fallback_reason:
            try:
                return engine.run(batch, output_names)
            except Exception as error:  # drivers, torch and ONNX Runtime raise many types
                with self._lock:
                    if self.active_engine is engine:
                        reason = f"the device {engine.device} failed: {_format_error(error)}"
                        self._activate(_create_cpu_engine(self._bundle, reason))
        return self.active_engine.run(batch, output_names)

    def _activate(self, engine: Engine) -> None:
        self.device = engine.device
        self.device_name = engine.device_name
        self.fallback_reason = engine.fallback_reason
        self.batch_size = engine.batch_size
        self.active_engine = engine


def _create_gpu_engine(bundle: Bundle[Any], device: str) -> Engine:
    if device in PROVIDERS:
        return ProviderEngine(bundle, device)
    from octviewer.inference.torch_engine import TorchEngine

    engine = TorchEngine(bundle, device)
    engine.run(create_probe_batch(bundle))
    return engine


def _create_cpu_engine(bundle: Bundle[Any], fallback_reason: str) -> Engine:
    engine = OnnxEngine(bundle)
    if fallback_reason:
        logging.getLogger(__name__).warning("using the CPU, because %s", fallback_reason)
        engine.fallback_reason = fallback_reason
        engine.device_name = "CPU (GPU failed)"
    return engine


def _format_error(error: Exception) -> str:
    """The first line only: CUDA errors continue with debugging advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
