"""Slider drags in the window: `xvfb-run -a python -m tests.benchmarks.phantom_window [KEY...]`.

The mouse moves 125 times a second. A frame is a newly painted image.
"""

import sys
import time
from itertools import cycle

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from PySide6.QtTest import QTest

from tests.benchmarks.driving import open_isolated_window, run_event_loop

KEYS = (
    "display.white_db",
    "noise.snr_db",
    "noise.frames",
    "optics.lateral_fwhm_um",
    "layers.RPE.mu_s_per_mm",
    "lesion.severity",
    "pose.slice_y_mm",
    "scan.width_mm",
)
DRAG_MS = 2000
MOVE_MS = 8
AMPLITUDE_PX = 12


class FrameCounter(QObject):
    def __init__(self, view):
        super().__init__()
        self.count = 0
        self._last = None
        view.installEventFilter(self)

    def eventFilter(self, view, event):
        if event.type() == QEvent.Type.Paint and view.image is not self._last:
            self.count += 1
            self._last = view.image
        return False


def measure_drag(slider, frames):
    """Return the frame rate, and the CPU ms per frame of the UI thread and of all threads."""
    center = QPoint(slider.width() * slider.value() // slider.maximum(), slider.height() // 2)
    center.setX(min(max(center.x(), 2 * AMPLITUDE_PX), slider.width() - 2 * AMPLITUDE_PX))
    offsets = cycle([*range(-AMPLITUDE_PX, AMPLITUDE_PX), *range(AMPLITUDE_PX, -AMPLITUDE_PX, -1)])
    mouse = QTimer(interval=MOVE_MS, timerType=Qt.TimerType.PreciseTimer)
    mouse.timeout.connect(lambda: QTest.mouseMove(slider, center + QPoint(next(offsets), 0)))
    QTest.mousePress(slider, Qt.MouseButton.LeftButton, pos=center)
    clocks = time.perf_counter, time.thread_time, time.process_time
    starts = [clock() for clock in clocks]
    frames.count = 0
    mouse.start()
    run_event_loop(DRAG_MS / 1000)
    mouse.stop()
    wall, ui, total = (clock() - start for clock, start in zip(clocks, starts, strict=True))
    QTest.mouseRelease(slider, Qt.MouseButton.LeftButton, pos=center)
    return frames.count / wall, 1000 * ui / frames.count, 1000 * total / frames.count


def main(keys, window):
    window.resize(1366, 768)
    workspace = window.workspaces.switch_to("Phantom")
    frames = FrameCounter(workspace.preview.view)
    form = workspace.control_panel.form
    print(f"{'':26}{'frames/s':>9}{'UI thread':>12}{'all threads':>13}")
    for key in keys:
        form.search.setText(key)
        run_event_loop(0.1)
        while workspace.preview.result is None or workspace.fundus_panel.view.is_dimmed:
            run_event_loop(0.1)
        rate, ui_ms, total_ms = measure_drag(form.rows[key].slider, frames)
        print(f"{key:26}{rate:9.0f}{ui_ms:9.1f} ms{total_ms:10.1f} ms")
        workspace.editor.undo()


if __name__ == "__main__":
    with open_isolated_window() as window:
        main(sys.argv[1:] or KEYS, window)
