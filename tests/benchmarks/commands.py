"""Whole commands, against the reference script: `python -m tests.benchmarks.commands DIRECTORY`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from octviewer.scans.discovery import find_scans


def time_command(*arguments):
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def main(directory, temporary_directory):
    os.environ["XDG_CACHE_HOME"] = temporary_directory
    paths = list(find_scans([directory]))
    analyze = ["-m", "octviewer", "analyze", "--out", temporary_directory]
    for title, source in ((f"{len(paths)} scans", directory), ("one scan", paths[0])):
        analyze_s = time_command(*analyze, source, "--maps", "heatmap", "--no-cache")
        peer_s = time_command(Path(__file__).with_name("peer.py"), source, temporary_directory)
        speedup = peer_s / analyze_s
        print(f"{title} with heatmaps: {analyze_s:.2f} s, peer {peer_s:.2f} s, {speedup:.1f}×")

    print(f"all maps: {time_command(*analyze, directory, '--maps', 'all', '--no-cache'):.2f} s")
    uncached = time_command(*analyze, directory, "--no-cache")
    cached = time_command(*analyze, directory)
    print(f"predictions: {uncached:.2f} s, from the cache {cached:.2f} s, {uncached / cached:.1f}×")
    cached_heatmaps = time_command(*analyze, directory, "--maps", "heatmap")
    print(f"heatmaps from the cache: {cached_heatmaps:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), temporary_directory)
