"""A volume from a cold start, against a standard U-Net, and the latency of a selected B-scan.

`python -m tests.benchmarks.segmentation_speed HEYEX_EXPORT [--runs N] [--no-peer]`
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from octviewer.analysis.service import load_model
from octviewer.classification.results import BScanId
from octviewer.presentation.overlays import OverlaySettings
from octviewer.presentation.scene import SceneCache, SceneRequest
from octviewer.scans.discovery import open_volumes


def time_command(run_count, *arguments):
    """Return the median wall time and the median CPU time, in seconds."""
    durations = []
    for _ in range(run_count):
        start = os.times()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        end = os.times()
        cpu_s = sum(end[2:4]) - sum(start[2:4])  # the children's user and system time
        durations.append((end.elapsed - start.elapsed, cpu_s))
    return tuple(map(statistics.median, zip(*durations, strict=True)))


def time_selection(volume):
    """Return the median wall and CPU milliseconds from a request to its scene, without a cache."""
    service = load_model(device="cpu")
    durations = []
    for frame in range(0, volume.bscan_count, 4):
        start = time.perf_counter(), time.process_time()
        SceneCache().get_scene(
            SceneRequest(BScanId(volume.path, frame), OverlaySettings()), service
        )
        durations.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return tuple(1000 * statistics.median(values) for values in zip(*durations, strict=True))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("path", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    [volume] = open_volumes(options.path)
    print("selected B-scan: {:.0f} ms, {:.0f} ms of CPU".format(*time_selection(volume)))
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        analyze = ["-m", "octviewer", "analyze", options.path, "--device=cpu", "--out", directory]
        commands = {
            "classification only": [*analyze, "--no-cache", "--no-segmentation"],
            "with segmentation": [*analyze, "--no-cache", "--maps=segmentation"],
            "from the cache": analyze,
        }
        time_command(1, *analyze)  # fills the cache
        if not options.no_peer:
            peer = Path(__file__).with_name("unet_peer.py")
            commands["peer"] = [peer, directory, *volume.bscan_paths]
        wall_s = {}
        for title, arguments in commands.items():
            wall_s[title], cpu_s = time_command(options.runs, *arguments)
            print(f"{title}: {wall_s[title]:.2f} s, {cpu_s:.2f} s of CPU")
    if "peer" in wall_s:
        print(f"{volume.bscan_count} B-scans: {wall_s['peer'] / wall_s['with segmentation']:.1f}×")


if __name__ == "__main__":
    main()
