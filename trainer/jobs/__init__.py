"""The queue of background training and evaluation jobs. It does not import torch.

A job is a directory and a detached worker process. All of its state is in the directory, so it
outlives the window that submitted it.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Literal

import msgspec
import psutil

from octviewer.core.errors import InputError
from octviewer.core.files import get_data_directory, write_json
from octviewer.inference.bundle import read_bundle_task
from trainer.evaluation.plan import PLAN_FILENAME, EvaluationPlan
from trainer.progress import FINISHED_STAGE, Progress, read_progress
from trainer.recipe_files import RECIPE_FILENAME, AnyRecipe, get_recipe_task

SPEC_FILENAME = "job.json"
STATUS_FILENAME = "outcome.json"
LOG_FILENAME = "log.txt"
_WORKER_MODULE = "trainer.jobs.worker"
_RELEASE_0_3_WORKER_MODULE = "trainer.worker"
"""A job that release 0.3.0 started may still be running after an upgrade."""
_MAX_LOG_BYTES = 60_000
_READ_RETRY_DELAYS_S = 0.01, 0.05, 0.2
_WINDOWS_PROCESS_FLAGS = "IDLE_PRIORITY_CLASS", "CREATE_NO_WINDOW", "CREATE_NEW_PROCESS_GROUP"


class JobState(StrEnum):
    QUEUED = "Queued"
    RUNNING = "Running"
    STOPPED = "Stopped"
    FAILED = "Failed"
    FINISHED = "Finished"


class JobKind(StrEnum):
    """The subcommand that a job runs."""

    TRAIN = "train"
    EVALUATE = "evaluate"


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The content of job.json, written on submission and on resumption."""

    format_version: Literal[1] = 1
    kind: JobKind = JobKind.TRAIN
    task: str = "classification"
    """The `Bundle.task` of the job's models."""
    dataset: str = msgspec.field(name="data")
    created_at: float = msgspec.field(name="created")
    queued_at: float = msgspec.field(name="queued")
    pid: int


class JobStatus(msgspec.Struct, frozen=True):
    """The content of outcome.json, written on each change of state."""

    state: JobState
    error: str = msgspec.field(default="", name="cause")
    format_version: Literal[1] = 1


@dataclass(frozen=True)
class Job:
    """A snapshot of a job."""

    directory: Path
    spec: JobSpec
    state: JobState
    error: str
    progress: Progress

    @property
    def is_active(self) -> bool:
        return self.state in (JobState.QUEUED, JobState.RUNNING)

    @property
    def is_training(self) -> bool:
        return self.spec.kind == JobKind.TRAIN

    @property
    def is_segmentation(self) -> bool:
        return self.spec.task == "segmentation"

    @property
    def bundle_directory(self) -> Path:
        return self.directory / "model"


def get_runs_directory() -> Path:
    return get_data_directory() / "runs"


def list_jobs(runs_directory: Path) -> list[Job]:
    """Newest first."""
    jobs = []
    for path in runs_directory.glob(f"*/{SPEC_FILENAME}"):
        with suppress(OSError, msgspec.DecodeError):  # being deleted, or a later format version
            jobs.append(read_job(path.parent))
    return sorted(jobs, key=lambda job: -job.spec.created_at)


def list_trained_models(jobs: list[Job], task: str | None = None) -> list[str]:
    """The bundle directories of the finished training jobs of `task`, or of every task."""
    finished = (job for job in jobs if job.is_training and job.state == JobState.FINISHED)
    return [str(job.bundle_directory) for job in finished if task in (None, job.spec.task)]


def read_job(directory: Path) -> Job:
    spec = msgspec.json.decode(_read_with_retry(directory / SPEC_FILENAME), type=JobSpec)
    # Check the process first: a worker writes its final status before it exits.
    is_alive = _find_worker(directory, spec) is not None
    status = msgspec.json.decode(_read_with_retry(directory / STATUS_FILENAME), type=JobStatus)
    progress = read_progress(directory)
    if progress.stage == FINISHED_STAGE and not is_alive:  # includes a resumption from a terminal
        status = JobStatus(JobState.FINISHED)
    elif status.state in (JobState.QUEUED, JobState.RUNNING) and not is_alive:
        status = JobStatus(JobState.STOPPED, "the process no longer exists, as after a reboot")
    return Job(directory, spec, status.state, status.error, progress)


def read_log(directory: Path) -> str:
    """Return the last _MAX_LOG_BYTES of the job's log."""
    with suppress(OSError), (directory / LOG_FILENAME).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MAX_LOG_BYTES, 0))
        return file.read().decode(errors="replace")
    return ""


def submit_training(runs_directory: Path, dataset: Path, recipe: AnyRecipe) -> Path:
    """Return the job's directory, which is named after the recipe."""
    prefix = re.sub(r"[^\w-]+", "-", recipe.name)[:60].strip("-") or "model"
    directory = _create_job_directory(runs_directory, prefix)
    write_json(directory / RECIPE_FILENAME, recipe)
    task = get_recipe_task(recipe)
    _launch_worker(directory, JobKind.TRAIN, task, str(dataset.absolute()), time.time())
    return directory


def submit_evaluation(runs_directory: Path, plan: EvaluationPlan) -> Path:
    task = read_bundle_task(plan.models[0])
    directory = _create_job_directory(runs_directory, "evaluation")
    write_json(directory / PLAN_FILENAME, plan)
    _launch_worker(directory, JobKind.EVALUATE, task, plan.data, time.time())
    return directory


def resume_job(directory: Path) -> None:
    """Queue the job again. Training continues from its checkpoint, and an evaluation restarts."""
    if not (job := read_job(directory)).is_active:
        _launch_worker(
            directory, job.spec.kind, job.spec.task, job.spec.dataset, job.spec.created_at
        )


def stop_job(directory: Path) -> None:
    """Kill the job's processes. Checkpoints are atomic, so only the current epoch is lost."""
    job = read_job(directory)
    if job.is_active and (worker := _find_worker(directory, job.spec)):
        processes = [worker]
        with suppress(psutil.NoSuchProcess):
            worker.suspend()  # so that it cannot spawn a child after they are listed
            processes += worker.children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        write_json(directory / STATUS_FILENAME, JobStatus(JobState.STOPPED))


def delete_job(directory: Path) -> None:
    if read_job(directory).is_active:
        raise InputError("stop the job before deleting it")
    shutil.rmtree(directory)


def _read_with_retry(path: Path) -> bytes:
    """Windows denies access to a file while another process replaces it."""
    for delay_s in _READ_RETRY_DELAYS_S:
        with suppress(PermissionError):
            return path.read_bytes()
        time.sleep(delay_s)
    return path.read_bytes()


def _create_job_directory(runs_directory: Path, prefix: str) -> Path:
    candidates = (runs_directory / f"{prefix}-{number}" for number in count(1))
    directory = next(candidate for candidate in candidates if not candidate.exists())
    directory.mkdir(parents=True)
    return directory


def _launch_worker(
    directory: Path, kind: JobKind, task: str, dataset: str, created_at: float
) -> None:
    write_json(directory / STATUS_FILENAME, JobStatus(JobState.QUEUED))
    with (directory / LOG_FILENAME).open("ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER_MODULE, directory.absolute()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=sum(getattr(subprocess, flag, 0) for flag in _WINDOWS_PROCESS_FLAGS),
        )
    Thread(target=worker.wait, daemon=True).start()  # reaps the process
    spec = JobSpec(
        kind=kind,
        task=task,
        dataset=dataset,
        created_at=created_at,
        queued_at=time.time(),
        pid=worker.pid,
    )
    write_json(directory / SPEC_FILENAME, spec)


def _find_worker(directory: Path, spec: JobSpec) -> psutil.Process | None:
    """Process ids are reused, so the command line must also name this job."""
    modules = _WORKER_MODULE, _RELEASE_0_3_WORKER_MODULE
    with suppress(psutil.Error):
        process = psutil.Process(spec.pid)
        argv = process.cmdline()
        is_starting = not argv and 0 <= time.time() - spec.queued_at < 1
        if is_starting or argv[-2:] in ([module, str(directory.absolute())] for module in modules):
            return process
    return None
