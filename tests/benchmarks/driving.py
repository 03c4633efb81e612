"""Running the real window with temporary settings, cache and reviews."""

import os
import tempfile
import time
from contextlib import contextmanager


@contextmanager
def open_isolated_window(paths=()):
    """Yield the window. It stores its files in $XDG_DATA_HOME."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ.update(
            {f"XDG_{kind}_HOME": temporary_directory for kind in ("CACHE", "CONFIG", "DATA")}
        )
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from octviewer.gui.application import create_main_window

        _application, window = create_main_window(list(paths), None, "auto")
        try:
            yield window
        finally:
            window.close()


def wait_until(predicate):
    """Run the event loop. Return the longest gap between the ticks of a 1 ms timer, in ms."""
    from PySide6.QtCore import QEventLoop, Qt, QTimer

    loop, timer = QEventLoop(), QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    last_tick, max_gap = time.perf_counter(), 0

    def on_tick():
        nonlocal last_tick, max_gap
        now = time.perf_counter()
        last_tick, max_gap = now, max(max_gap, now - last_tick)
        if predicate():
            loop.quit()

    timer.timeout.connect(on_tick)
    timer.start()
    loop.exec()
    timer.stop()
    return 1000 * max_gap


def run_event_loop(seconds):
    deadline = time.perf_counter() + seconds
    return wait_until(lambda: time.perf_counter() > deadline)
