"""UI latency during a job: `python -m tests.benchmarks.training_window DATASET DIRECTORY`.

It trains on DATASET, displays the learning curves for 20 s, and then analyzes DIRECTORY in Review.
"""

import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.driving import open_isolated_window, run_event_loop, wait_until
from tests.benchmarks.window import report_steps


def measure_latency(dataset, scan_directory, window):
    from trainer import jobs
    from trainer.recipe_files import load_recipe

    view = window.workspaces.switch_to("Train").job_view
    recipe = load_recipe("baseline", ["pretrained=false"])
    job_directory = jobs.submit_training(jobs.get_runs_directory(), dataset, recipe)
    try:
        run_event_loop(0.5)
        stall_ms = wait_until(lambda: view.job and view.job.progress.epochs_done > 0)
        print(f"longest stall in Train: {max(stall_ms, run_event_loop(20)):.0f} ms")
        start = time.perf_counter()
        window.open_paths([scan_directory])
        stall_ms = wait_until(lambda: not window.session.is_busy)
        print(f"analyzed in {time.perf_counter() - start:.1f} s, longest stall {stall_ms:.0f} ms")
        worklist = window.review.worklist
        worklist.select_item(worklist.model.items[0])
        select_next = partial(worklist.move_selection, 1)
        report_steps("next scan", window.review, select_next, len(window.session.worklist) - 1)
        assert jobs.read_job(job_directory).is_active
    finally:
        jobs.stop_job(job_directory)


if __name__ == "__main__":
    with open_isolated_window() as window:
        measure_latency(Path(sys.argv[1]), Path(sys.argv[2]), window)
