"""Start times, frozen and from source: `xvfb-run python -m tests.benchmarks.frozen PROGRAM`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from tests.packaged.test_window import count_cached_predictions
from tests.support.synthetic_images import draw_bscan


def time_startup(command, *, window):
    """Return the wall and CPU seconds until the first prediction is cached."""
    with tempfile.TemporaryDirectory() as home:
        Image.fromarray(draw_bscan(1)).save(scan := Path(home, "scan.png"))
        directories = {f"XDG_{kind}_HOME": home for kind in ("CACHE", "CONFIG", "DATA")}
        argv = [scan] if window else ["analyze", scan, "--out", home]
        started = time.perf_counter()
        process = psutil.Popen(
            [*command, *argv], env=os.environ | directories, stdout=subprocess.DEVNULL
        )
        while not count_cached_predictions(Path(home)):
            time.sleep(0.01)
        durations = time.perf_counter() - started, sum(process.cpu_times()[:2])
        process.kill()
        process.wait()
    return durations


def main(program):
    commands = {"frozen": [program], "source": [sys.executable, "-m", "octviewer"]}
    for title, window in (("the window", True), ("analyze", False)):
        runs = [
            [time_startup(command, window=window) for command in commands.values()]
            for _ in range(5)
        ]
        for name, times in zip(commands, zip(*runs, strict=True), strict=True):
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"{title}, {name}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(sys.argv[1])
