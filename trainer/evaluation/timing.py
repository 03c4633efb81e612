"""Benchmarks a model's engine. It runs as a separate process, to isolate the memory usage."""

import sys
import time
from statistics import median

import msgspec
import numpy as np
import psutil

from octviewer.classification.bundle import ClassifierBundle, load_classifier_bundle
from octviewer.inference.devices import create_engine
from trainer.evaluation.metrics import BatchTiming, Timing

_BATCH_SIZES = 1, 8, 32
_MIN_DURATION_S = 0.5
_MAX_REPETITIONS = 20


def measure_timing(bundle: ClassifierBundle, device: str) -> Timing:
    """Includes the heatmaps, and excludes reading and preprocessing."""
    process = psutil.Process()
    initial_rss = process.memory_info().rss
    engine = create_engine(bundle, device)
    rng = np.random.default_rng(0)
    timings = []
    for batch_size in _BATCH_SIZES:
        engine.batch_size = batch_size
        batch = rng.standard_normal((batch_size, *bundle.input_shape), np.float32)
        engine.run(batch)  # warm-up
        durations_s: list[float] = []
        while sum(durations_s) < _MIN_DURATION_S and len(durations_s) < _MAX_REPETITIONS:
            start = time.perf_counter()
            engine.run(batch)
            durations_s.append(time.perf_counter() - start)
        seconds_per_bscan = median(durations_s) / batch_size
        # ONNX Runtime's arena never shrinks, so its current size is its peak.
        memory = _get_peak_gpu_memory() or process.memory_info().rss - initial_rss
        timings.append(
            BatchTiming(batch_size, 1000 * seconds_per_bscan, 1 / seconds_per_bscan, memory / 1e6)
        )
    return Timing(engine.device_name, timings)


def _get_peak_gpu_memory() -> int:
    """In bytes. 0 unless the engine runs on CUDA."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    return max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))


if __name__ == "__main__":
    timing = measure_timing(load_classifier_bundle(sys.argv[1]), sys.argv[2])
    sys.stdout.buffer.write(msgspec.json.encode(timing))
