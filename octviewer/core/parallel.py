"""Parallel execution on a bounded thread pool."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_PENDING_TASKS_PER_WORKER = 3


def get_cpu_count() -> int:
    """Return the CPUs available to this process, divided among torchrun's local ranks."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((count or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, max_workers: int
) -> Generator[Result]:
    """Yield `function(item)` in input order, from at most `max_workers` threads.

    `items` is consumed lazily, which bounds the memory in use. Closing the generator cancels the
    tasks that have not started and waits for the others.
    """
    worker_count = min(get_cpu_count(), max_workers)
    max_pending = _PENDING_TASKS_PER_WORKER * worker_count
    pending: deque[Future[Result]] = deque()
    executor = ThreadPoolExecutor(worker_count, "parallel_map")
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            while pending and (pending[0].done() or len(pending) > max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
