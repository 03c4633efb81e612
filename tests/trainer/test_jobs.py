import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from octviewer.core.errors import InputError
from tests.support.commands import run_command
from tests.support.toy_training import write_recipe
from trainer import jobs
from trainer.jobs import JobState, worker
from trainer.recipe_files import load_recipe


@pytest.fixture
def submit_job(tmp_path, data):
    runs_directory = tmp_path / "runs"

    def submit(*overrides):
        recipe = load_recipe(str(write_recipe(tmp_path)), overrides)
        return jobs.submit_training(runs_directory, data, recipe)

    yield submit
    for job in jobs.list_jobs(runs_directory):
        jobs.stop_job(job.directory)


@pytest.fixture
def released_job(tmp_path):
    """A running job as release 0.3.0 left it. The process only waits for its standard input."""
    directory = tmp_path / "runs/model-1"
    directory.mkdir(parents=True)
    command = [sys.executable, "-c", "print(flush=True); input()", "trainer.worker", directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        spec = {"kind": "train", "data": "data", "created": 1.0, "queued": 2.0, "pid": process.pid}
        (directory / "job.json").write_text(json.dumps({"format_version": 1} | spec))
        (directory / "outcome.json").write_text('{"state":"Running","cause":"","format_version":1}')
        yield directory
        process.kill()


def wait_for_job(directory, condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not condition(job := jobs.read_job(directory)):
        assert job.is_active, (job.error, jobs.read_log(directory))
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return job


@pytest.mark.usefixtures("no_export")
def test_queue_killed_job_resumes_after_next_job_to_same_weights(submit_job, train, tmp_path):
    overrides = ["epochs=12", "patience=12"]
    first = submit_job(*overrides)
    second = submit_job("learning_rate=1e30")
    job = wait_for_job(first, lambda job: job.progress.history)
    assert (job.state, jobs.read_job(second).state) == (JobState.RUNNING, JobState.QUEUED)
    [process] = psutil.Process(job.spec.pid).children()
    assert process.nice() > psutil.Process().nice() or process.nice() == 19
    with pytest.raises(InputError, match="stop the job"):
        jobs.delete_job(first)

    process.kill()
    assert "out of memory" in wait_for_job(first, lambda job: job.state == JobState.FAILED).error
    jobs.resume_job(first)
    assert "the loss" in wait_for_job(second, lambda job: job.state == JobState.FAILED).error
    wait_for_job(first, lambda job: job.state == JobState.FINISHED)
    assert train("reference", *overrides) == 0
    expected, actual = (
        torch.load(run / "checkpoint.pt") for run in (tmp_path / "reference", first)
    )
    torch.testing.assert_close(actual["average"], expected["average"], rtol=0, atol=0)


def test_stop_job_running_kills_all_processes(submit_job):
    directory = submit_job()
    process = psutil.Process(jobs.read_job(directory).spec.pid)
    wait_for_job(directory, lambda _: process.children())
    processes = [process, *process.children()]
    jobs.stop_job(directory)
    alive = psutil.wait_procs(processes, timeout=3)[1]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert jobs.read_job(directory).state == JobState.STOPPED
    jobs.delete_job(directory)
    assert jobs.list_jobs(directory.parent) == []


def test_resume_job_killed_worker_restarts(submit_job):
    directory = submit_job()
    psutil.Process(jobs.read_job(directory).spec.pid).kill()
    job = wait_for_job(directory, lambda job: job.state == JobState.STOPPED)
    assert "no longer exists" in job.error
    jobs.resume_job(directory)
    assert jobs.read_job(directory).is_active


@pytest.mark.usefixtures("no_export")
def test_read_job_resumed_in_terminal_is_finished(submit_job, data):
    directory = submit_job()
    jobs.stop_job(directory)
    arguments = "--data", data, "--recipe", directory / "recipe.json", "--out", directory
    assert run_command("train", *arguments, "--resume") == 0
    assert jobs.list_trained_models(jobs.list_jobs(directory.parent)) == [str(directory / "model")]


def test_read_job_started_by_release_0_3_is_running_and_can_be_stopped(released_job):
    [job] = jobs.list_jobs(released_job.parent)
    assert (job.state, job.spec.dataset, job.spec.created_at) == (JobState.RUNNING, "data", 1)
    process = psutil.Process(job.spec.pid)
    jobs.stop_job(released_job)
    process.wait(timeout=30)
    assert jobs.read_job(released_job).state == JobState.STOPPED


def test_status_file_windows_sharing_violations_are_retried(released_job, monkeypatch):
    """Windows fails a replace during a read, and a read during a replace."""
    failures = []

    def fail_alternate_calls(function, status_argument_index):
        def call_or_fail(*arguments):
            if Path(arguments[status_argument_index]).name == jobs.STATUS_FILENAME:
                failures.append(not failures or not failures[-1])
                if failures[-1]:
                    error = PermissionError(13, "Access is denied")
                    error.winerror = 5
                    raise error
            return function(*arguments)

        return call_or_fail

    monkeypatch.setattr(os, "replace", fail_alternate_calls(os.replace, 1))
    monkeypatch.setattr(Path, "read_bytes", fail_alternate_calls(Path.read_bytes, 0))
    monkeypatch.setattr(worker, "_lower_process_priority", lambda: None)
    monkeypatch.setattr(subprocess, "call", lambda *_, **__: 0)
    assert len(jobs.list_jobs(released_job.parent)) == 1
    worker.run_job(released_job)
    assert jobs.read_job(released_job).state == JobState.FINISHED
    assert sum(failures) == 5
