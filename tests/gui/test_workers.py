import threading

import pytest
from PySide6.QtCore import QObject

from octviewer.gui.workers import (
    DebouncedRunner,
    GeneratorRunner,
    LatestTaskRunner,
    QueuedTaskRunner,
    ThrottledRunner,
    shutdown_runners,
    wait_until_idle,
)

RUNNER_FACTORIES = {
    "latest": LatestTaskRunner,
    "queued": QueuedTaskRunner,
    "throttled": ThrottledRunner,
    "generator": lambda parent: GeneratorRunner(parent, interval_ms=1),
    "debounced": lambda parent: DebouncedRunner(parent, delay_ms=1),
}


@pytest.fixture
def root(qapp):
    root = QObject()
    yield root
    shutdown_runners(root)


@pytest.fixture(params=RUNNER_FACTORIES)
def runner(request, root):
    return RUNNER_FACTORIES[request.param](QObject(root))


def record_emissions(signal):
    values = []
    signal.connect(values.append)
    return values


def submit_function(runner, function):
    def generate(*_):
        yield (result := function())
        return result

    runner.submit(generate if isinstance(runner, GeneratorRunner | DebouncedRunner) else function)


def test_runner_task_runs_on_worker_thread_and_emits_on_ui_thread(runner):
    threads = []
    runner.result_ready.connect(lambda worker: threads.extend([worker, threading.current_thread()]))
    submit_function(runner, threading.current_thread)
    assert runner.is_busy
    runner.wait_until_idle()
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


def test_runner_after_failure_emits_failed_and_accepts_tasks(runner):
    errors = record_emissions(runner.failed)
    results = record_emissions(runner.result_ready)
    for function in (lambda: 1 / 0, lambda: "recovered"):
        submit_function(runner, function)
        runner.wait_until_idle()
    assert [type(error) for error in errors] == [ZeroDivisionError]
    assert results == ["recovered"]


def test_runner_failure_without_slot_raises_on_ui_thread(runner, qtbot):
    with qtbot.captureExceptions() as exceptions:
        submit_function(runner, lambda: 1 / 0)
        runner.wait_until_idle()
    assert [error_type for error_type, _, _ in exceptions] == [ZeroDivisionError]


def test_runner_cancelled_task_emits_nothing(runner):
    results = record_emissions(runner.result_ready)
    submit_function(runner, lambda: "cancelled")
    runner.cancel()
    runner.wait_until_idle()
    assert results == []


def test_shutdown_runners_joins_threads_and_ignores_later_tasks(runner, root):
    workers = record_emissions(runner.result_ready)
    submit_function(runner, threading.current_thread)
    wait_until_idle(root)
    shutdown_runners(root)
    assert not workers[0].is_alive()
    submit_function(runner, threading.current_thread)
    assert not runner.is_busy


@pytest.mark.parametrize(
    ("runner_type", "expected"),
    [
        (LatestTaskRunner, ["third"]),
        (ThrottledRunner, [True, "third"]),
        (QueuedTaskRunner, [True, "second", "third"]),
    ],
)
def test_runner_with_backlog_applies_scheduling_policy(root, runner_type, expected):
    runner = runner_type(root)
    results = record_emissions(runner.result_ready)
    release_event = threading.Event()
    for task in (release_event.wait, lambda: "second", lambda: "third"):
        runner.submit(task)
    release_event.set()
    runner.wait_until_idle()
    assert results == expected


def test_queued_runner_at_shutdown_drains_queue(root):
    runner = QueuedTaskRunner(root)
    written = []
    runner.submit(runner.shutdown_event.wait)
    runner.submit(lambda: written.append("note"))
    shutdown_runners(root)
    assert written == ["note"]


def test_queued_runner_progress_and_callback_arrive_on_ui_thread(root):
    runner = QueuedTaskRunner(root)
    calls = []

    def record_call(value):
        calls.append((value, threading.current_thread() is threading.main_thread()))

    runner.progress.connect(record_call)
    runner.submit(lambda: runner.report_progress("page 1") or "saved", on_result=record_call)
    runner.wait_until_idle()
    assert calls == [(["page 1"], True), ("saved", True)]


def test_generator_runner_with_backlog_emits_bounded_batches_before_result(root):
    runner = GeneratorRunner(root, interval_ms=1000)
    batches = record_emissions(runner.progress)
    counts_at_result = []
    runner.result_ready.connect(lambda: counts_at_result.append(sum(map(len, batches))))
    runner.submit(lambda _: (number for number in range(2500)))
    runner.wait_until_idle()
    assert max(map(len, batches)) == 1000
    assert counts_at_result == [2500]


def test_wait_until_idle_blocked_task_raises_timeout_error(root):
    runner = LatestTaskRunner(root)
    runner.submit(runner.shutdown_event.wait)
    with pytest.raises(TimeoutError, match="timeout_s=0"):
        wait_until_idle(root, timeout_s=0)
