"""Window latency: `python -m tests.benchmarks.window DIRECTORY`. Analysis is timed for 15 s."""

import resource
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.driving import open_isolated_window, run_event_loop, wait_until


def measure_step_ms(review, step):
    """Return the time from a key press to the repaint, at ten key presses a second."""
    from PySide6.QtWidgets import QApplication

    run_event_loop(0.1)
    previous_scene = review.scene
    start = time.perf_counter()
    step()
    wait_until(lambda: review.scene is not previous_scene)
    for _ in range(2):  # a graphics view repaints in the second event loop iteration
        QApplication.processEvents()
    return 1000 * (time.perf_counter() - start)


def report_steps(title, review, step, count):
    if durations_ms := sorted(measure_step_ms(review, step) for _ in range(min(count, 60))):
        median_ms = statistics.median(durations_ms)
        print(f"{title}: median {median_ms:.0f} ms, max {durations_ms[-1]:.0f} ms")


def main(directory):
    start = time.perf_counter()
    with open_isolated_window([directory]) as window:
        review = window.review
        session = window.session
        max_stall_ms = 0
        for title, predicate in {
            "window shown": window.windowHandle().isExposed,
            "first rows": lambda: review.worklist.model.items,
            "first scan analyzed": lambda: review.scene and review.scene.result.bundle,
        }.items():
            stall_ms = wait_until(predicate)
            if title != "window shown":
                max_stall_ms = max(max_stall_ms, stall_ms)
            print(f"{title}: {time.perf_counter() - start:.2f} s")
        max_stall_ms = max(
            max_stall_ms,
            wait_until(lambda: not session.is_busy or time.perf_counter() > start + 15),
        )
        print(
            f"{session.worklist.analyzed_count} of {session.worklist.bscan_count} analyzed", end=" "
        )
        print(f"in {time.perf_counter() - start:.1f} s, longest stall {max_stall_ms:.0f} ms")
        if not session.is_busy:
            reopen_start = time.perf_counter()
            window.open_paths([directory])
            wait_until(lambda: not session.is_busy)
            print(f"reopened: {time.perf_counter() - reopen_start:.2f} s")
        scroll_bar = review.worklist.table.verticalScrollBar()
        stalls = []
        for step in range(120):
            scroll_bar.setValue(scroll_bar.maximum() * step // 120)
            stalls.append(run_event_loop(0.016))
        print(f"scrolling: longest stall {max(stalls):.0f} ms")
        session.cancel()
        review.worklist.select_item(review.worklist.model.items[0])
        review.select_bscan(0)
        run_event_loop(3)
        bscan_count = len(review.worklist.current_item.results)
        report_steps("next B-scan", review, partial(review.scrub, 1), bscan_count - 1)
        report_steps(
            "next scan",
            review,
            partial(review.worklist.move_selection, 1),
            len(session.worklist) - 1,
        )
        print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
        for name in ("Phantom", "Train"):
            switch_start = time.perf_counter()
            window.workspaces.switch_to(name)
            print(f"first switch to {name}: {time.perf_counter() - switch_start:.2f} s")
            run_event_loop(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
