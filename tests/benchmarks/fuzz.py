"""A longer run of tests/fuzzing: `python -m tests.benchmarks.fuzz [KIND...]`.

Each kind is read in a process of its own, so that a crash or a hang is reported with its seed.
`KIND --first SEED --seconds 0` repeats one trial.
"""

import argparse
import logging
import multiprocessing
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import cv2
import psutil

from tests.fuzzing.trials import KINDS, MAX_BYTES, FuzzTarget

TIMEOUT_S = 2
"""CPU time per file."""


def get_peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run_trials(kind, trials, seconds, seed, read_count, fault_count):
    memory_limit = psutil.Process().memory_info().vms + 5 * MAX_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    while True:
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_S)
        start, before = time.process_time(), get_peak_memory()
        try:
            read_count.value += trials.run(seed.value)
            growth = get_peak_memory() - before
            assert growth < MAX_BYTES, f"{growth >> 20} MB were used"
        except Exception as error:
            fault_count.value += 1
            function_name = traceback.extract_tb(error.__traceback__)[-1].name
            print(f"{kind} {seed.value}: {error!r:.200} in {function_name}", flush=True)
        seed.value += 1
        seconds.value -= time.process_time() - start
        if seconds.value <= 0:
            return


def fuzz_target(kind, options, work_directory):
    context = multiprocessing.get_context("fork")
    seconds = context.RawValue("d", options.seconds)
    seed, read_count, fault_count = (
        context.RawValue("q", start) for start in (options.first, 0, 0)
    )
    arguments = kind, FuzzTarget(kind, work_directory), seconds, seed, read_count, fault_count
    while seconds.value > 0 or seed.value == options.first:
        (worker := context.Process(target=run_trials, args=arguments)).start()
        worker.join()
        if worker.exitcode:
            timed_out = worker.exitcode == -signal.SIGPROF
            outcome = f"over {TIMEOUT_S} s" if timed_out else f"exit code {worker.exitcode}"
            print(f"{kind} {seed.value}: {outcome}", flush=True)
            seconds.value -= TIMEOUT_S if timed_out else 0.1
            seed.value += 1
            fault_count.value += 1
    trial_count = seed.value - options.first
    counts = f"{trial_count:6} files{read_count.value:6} read{fault_count.value:4} faults"
    print(f"{kind:18}{counts}", flush=True)
    return fault_count.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--seconds", type=float, default=5, help="of processor time for each kind")
    parser.add_argument("--first", type=int, default=0, help="seed")
    options = parser.parse_args()
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    cv2.setNumThreads(1)  # its threads would not survive the fork
    with tempfile.TemporaryDirectory() as work_directory:
        sys.exit(
            sum(fuzz_target(kind, options, Path(work_directory)) for kind in options.kinds or KINDS)
            > 0
        )
