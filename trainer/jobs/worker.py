"""The worker process of a job: it waits in the queue, runs the command and records the status.

The command runs in a child process, so that a crash in native code is also recorded.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from octviewer.core.files import write_json
from trainer.evaluation.plan import read_plan
from trainer.jobs import STATUS_FILENAME, Job, JobState, JobStatus, list_jobs, read_log
from trainer.recipe_files import RECIPE_FILENAME

_POLL_INTERVAL_S = 0.5
_SIGKILL_EXIT_CODE = -9


def run_job(directory: Path) -> None:
    _lower_process_priority()
    while (job := _find_next_job(directory.parent)) is None or job.directory != directory:
        if not directory.exists():
            return
        time.sleep(_POLL_INTERVAL_S)
    with FileLock(directory.parent / "queue.lock"):
        write_json(directory / STATUS_FILENAME, JobStatus(JobState.RUNNING))
        command = [sys.executable, "-P", "-X", "faulthandler", "-m", "octviewer", job.spec.kind]
        command += [*_build_arguments(job), "--out", str(directory)]
        status = JobStatus(JobState.FINISHED)
        if exit_code := subprocess.call(command, env=os.environ | {"PYTHONIOENCODING": "utf-8"}):
            status = JobStatus(JobState.FAILED, _describe_failure(exit_code, job))
        write_json(directory / STATUS_FILENAME, status)


def _lower_process_priority() -> None:
    if hasattr(os, "nice"):
        os.nice(19)
    with suppress(OSError):  # Linux schedules each session as one group, and this is a new session.
        Path("/proc/self/autogroup").write_text("19")


def _build_arguments(job: Job) -> list[str]:
    if job.is_training:
        recipe_path = job.directory / RECIPE_FILENAME
        return ["--data", job.spec.dataset, "--recipe", str(recipe_path), "--resume"]
    return [*read_plan(job.directory).to_arguments(), "--progress"]


def _find_next_job(runs_directory: Path) -> Job | None:
    active_jobs = (job for job in list_jobs(runs_directory) if job.is_active)
    return min(active_jobs, key=lambda job: job.spec.queued_at, default=None)


def _describe_failure(exit_code: int, job: Job) -> str:
    if exit_code == _SIGKILL_EXIT_CODE:
        advice = ": try a smaller batch_size" if job.is_training else ""
        return f"the process was killed, probably because it ran out of memory{advice}"
    if exit_code < 0:
        return f"the process crashed: {signal.strsignal(-exit_code)}"
    if exit_code > 2:
        return f"the process crashed with exit code {exit_code}"
    return read_log(job.directory).strip().rpartition("\n")[2].removeprefix("octviewer: ")


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
