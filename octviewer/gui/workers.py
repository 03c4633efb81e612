"""Background work. Tasks run on worker threads; signals are emitted on the UI thread.

Call every method from the UI thread, unless its docstring says otherwise.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any

from PySide6.QtCore import QCoreApplication, QMetaMethod, QObject, Qt, QTimer, Signal

type Task = Callable[[], Any]
type ResultCallback = Callable[[Any], object]

_MAX_BATCH_SIZE = 1000
"""A larger batch would block the UI thread, so a backlog is emitted in several batches."""
_BACKLOG_INTERVAL_MS = 10
_POLL_INTERVAL_S = 0.002


class Runner(QObject):
    """The base class of the runners, which differ in how they schedule submitted tasks."""

    result_ready = Signal(object)
    failed = Signal(object)
    """With the exception. If no slot is connected, it is raised on the UI thread instead."""
    progress = Signal(object)
    """With a list of the items that the task has reported since the last emission."""
    _future_done = Signal(object)

    def __init__(
        self, parent: QObject, max_workers: int = 1, initializer: Task | None = None
    ) -> None:
        super().__init__(parent)
        self.shutdown_event = Event()
        """Set when shutdown begins. A long task may poll it from its worker thread."""
        self._executor = ThreadPoolExecutor(max_workers, type(self).__name__, initializer)
        self._unfinished: set[Future[Any]] = set()
        self._pending: dict[Future[Any], ResultCallback | None] = {}
        """The futures whose outcome is still to be emitted, which excludes cancelled ones."""
        self._future_done.connect(self._on_future_done, Qt.ConnectionType.QueuedConnection)

    @property
    def is_busy(self) -> bool:
        """Whether `result_ready` or `failed` is still to be emitted."""
        return bool(self._pending)

    def cancel(self) -> None:
        """Discard the submitted tasks. A running task continues, but emits nothing."""
        for future in self._pending:
            future.cancel()
        self._pending.clear()

    def shutdown(self) -> None:
        """Block until the worker threads have exited. Later submissions are ignored."""
        self._request_shutdown()
        self._executor.shutdown()

    def wait_until_idle(self, timeout_s: float = 30) -> None:
        """Process events until every task has ended and its signals have been emitted."""
        wait_until_idle(self, timeout_s)

    def _request_shutdown(self) -> None:
        self.shutdown_event.set()
        self.cancel()

    def _start_task(self, task: Task, on_result: ResultCallback | None = None) -> None:
        if not self.shutdown_event.is_set():
            future = self._executor.submit(task)
            self._unfinished.add(future)
            self._pending[future] = on_result
            future.add_done_callback(self._future_done.emit)

    def _on_future_done(self, future: Future[Any]) -> None:
        self._unfinished.discard(future)
        if future in self._pending:
            self._emit_outcome(future)

    def _emit_outcome(self, future: Future[Any]) -> None:
        on_result = self._pending.pop(future)
        if error := future.exception():
            self._emit_failure(error)
        elif not self.shutdown_event.is_set():
            if on_result:
                on_result(future.result())
            self.result_ready.emit(future.result())

    def _emit_failure(self, error: BaseException) -> None:
        if not self.isSignalConnected(QMetaMethod.fromSignal(self.failed)):
            raise error
        self.failed.emit(error)


class LatestTaskRunner(Runner):
    """Runs one task at a time. Submitting a task cancels the previous one."""

    def submit(self, task: Task, on_result: ResultCallback | None = None) -> None:
        self.cancel()
        self._start_task(task, on_result)


class QueuedTaskRunner(Runner):
    """Runs every task in submission order on one thread, and drains the queue at shutdown."""

    def submit(self, task: Task, on_result: ResultCallback | None = None) -> None:
        self._start_task(task, on_result)

    def report_progress(self, item: object) -> None:
        """Call from the running task. Qt queues the signal for receivers on the UI thread."""
        self.progress.emit([item])

    def _request_shutdown(self) -> None:
        self.shutdown_event.set()


class ThrottledRunner(Runner):
    """Completes the running task, waits `interval_ms`, and then runs the newest submitted task.

    During a drag this emits intermediate results, which `LatestTaskRunner` would discard.
    """

    def __init__(self, parent: QObject, interval_ms: int = 0) -> None:
        super().__init__(parent)
        self._next_task: Task | None = None
        self._timer = QTimer(self, interval=interval_ms, singleShot=True)
        self._timer.timeout.connect(self._start_next_task)

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self._timer.isActive()

    def submit(self, task: Task) -> None:
        self._next_task = task
        if not self.is_busy:
            self._start_next_task()

    def cancel(self) -> None:
        self._next_task = None
        self._timer.stop()
        super().cancel()

    def _start_next_task(self) -> None:
        if task := self._next_task:
            self._next_task = None
            self._start_task(task)

    def _emit_outcome(self, future: Future[Any]) -> None:
        if self._timer.interval():
            self._timer.start()
        else:
            self._start_next_task()
        super()._emit_outcome(future)


class GeneratorRunner(Runner):
    """Runs one generator at a time, at low priority. Submitting one cancels the previous one.

    `progress` carries the yielded items every `interval_ms`, and `result_ready` the return value.
    """

    def __init__(self, parent: QObject, interval_ms: int) -> None:
        # The second thread lets a new generator start while a cancelled one is still closing.
        super().__init__(parent, max_workers=2, initializer=_lower_thread_priority)
        self._items: deque[object] = deque()
        self._cancel_event = Event()
        self._interval_ms = interval_ms
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._emit_batch)

    def submit(self, create_generator: Callable[[Event], Generator[Any, None, Any]]) -> None:
        """`create_generator` receives an event that is set on cancellation."""
        self.cancel()
        self._items = deque()
        self._cancel_event = Event()
        self._start_task(partial(_run_generator, create_generator, self._items, self._cancel_event))
        if self.is_busy:
            self._timer.start(self._interval_ms)

    def cancel(self) -> None:
        self._cancel_event.set()
        self._timer.stop()
        super().cancel()

    def _emit_outcome(self, future: Future[Any]) -> None:
        self._emit_batch()

    def _emit_batch(self) -> None:
        """Emit the next batch, and the outcome after the last batch."""
        (future,) = self._pending
        is_done = future.done()
        items = self._items
        if items:
            has_backlog = len(items) > _MAX_BATCH_SIZE
            self._timer.setInterval(_BACKLOG_INTERVAL_MS if has_backlog else self._interval_ms)
            self.progress.emit([items.popleft() for _ in range(min(len(items), _MAX_BATCH_SIZE))])
        if is_done and not items and future in self._pending:  # a slot may have cancelled it
            self._timer.stop()
            super()._emit_outcome(future)


class DebouncedRunner(Runner):
    """Runs the newest submitted generator once nothing has been submitted for `delay_ms`.

    The generator yields None at its cancellation points. `result_ready` carries any other value.
    """

    def __init__(self, parent: QObject, delay_ms: int) -> None:
        super().__init__(parent)
        self._create_generator: Callable[[], Generator[Any]]
        self._timer = QTimer(self, interval=delay_ms, singleShot=True)
        self._timer.timeout.connect(self._on_timeout)
        self._runner = GeneratorRunner(self, interval_ms=15)
        self._runner.progress.connect(self._on_progress)
        self._runner.failed.connect(self._emit_failure)

    @property
    def is_busy(self) -> bool:
        return self._timer.isActive() or self._runner.is_busy

    def submit(self, create_generator: Callable[[], Generator[Any]]) -> None:
        self._runner.cancel()
        self._create_generator = create_generator
        if not self.shutdown_event.is_set():
            self._timer.start()

    def cancel(self) -> None:
        self._timer.stop()
        self._runner.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        self._runner.shutdown()

    def _on_timeout(self) -> None:
        create_generator = self._create_generator
        self._runner.submit(lambda _: create_generator())

    def _on_progress(self, items: list[object]) -> None:
        if results := [item for item in items if item is not None]:
            self.result_ready.emit(results[-1])


def shutdown_runners(root: QObject) -> None:
    """Shut down every runner under `root`. All are cancelled before any is joined."""
    runners = _find_runners(root)
    for runner in runners:
        runner._request_shutdown()
    for runner in runners:
        runner.shutdown()


def wait_until_idle(root: QObject, timeout_s: float = 30) -> None:
    """Process events until every runner under `root` is idle, including follow-on tasks."""
    deadline = time.monotonic() + timeout_s
    QCoreApplication.processEvents()
    while busy := [r for r in _find_runners(root) if r.is_busy or r._unfinished]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{busy} did not become idle within timeout_s={timeout_s}")
        time.sleep(_POLL_INTERVAL_S)
        QCoreApplication.processEvents()


def _find_runners(root: QObject) -> list[Runner]:
    descendants = list(root.findChildren(Runner))
    return [root, *descendants] if isinstance(root, Runner) else descendants


def _lower_thread_priority() -> None:
    """Only on Linux is the nice value per thread, and inherited by the threads that it starts."""
    if sys.platform == "linux":
        os.nice(5)


def _run_generator(
    create_generator: Callable[[Event], Generator[Any, None, Any]],
    items: deque[object],
    cancel_event: Event,
) -> object:
    """Append the yielded values to `items`, and return the generator's return value."""
    with closing(create_generator(cancel_event)) as generator:
        while not cancel_event.is_set():
            try:
                items.append(next(generator))
            except StopIteration as stop:
                return stop.value
    return None
