"""Smoke tests of the features that only the full edition has."""

import json
import os
import shutil
import sys

import pytest

from tests.support.toy_training import write_dataset, write_recipe
from tests.trainer.test_ablation import STUDY, read_rows
from tests.trainer.test_jobs import wait_for_job
from trainer import jobs
from trainer.evaluation.outputs import REPORT_FILENAME
from trainer.jobs import JobState
from trainer.recipe_files import load_recipe


@pytest.fixture(autouse=True)
def _require_full_edition(is_full):
    if not is_full:
        pytest.skip("this is the clinic edition")


def test_job_starts_stops_and_resumes(program_path, tmp_path, synthetic_bscans, monkeypatch):
    """Use the job queue that the Train workspace uses."""
    monkeypatch.setattr(sys, "executable", str(program_path))
    monkeypatch.setitem(os.environ, "PATH", "")
    recipe = load_recipe(str(write_recipe(tmp_path)), ["epochs=12", "patience=12"])
    job_directory = jobs.submit_training(
        tmp_path / "runs", write_dataset(tmp_path / "data", synthetic_bscans), recipe
    )
    try:
        wait_for_job(job_directory, lambda job: len(job.progress.history) >= 2)
        jobs.stop_job(job_directory)
        assert jobs.read_job(job_directory).state == JobState.STOPPED
        jobs.resume_job(job_directory)
        assert (
            len(
                wait_for_job(
                    job_directory, lambda job: job.state == JobState.FINISHED
                ).progress.history
            )
            == 12
        )
    finally:
        jobs.stop_job(job_directory)
    assert (job_directory / "model/model.onnx").is_file()


def test_evaluate_runs_every_experiment(program, synthetic_bscans):
    data = write_dataset(program.home / "data", synthetic_bscans)
    (data / "healthy").rename(data / "NORMAL")
    (data / "oedema").rename(data / "DME")
    program.run("evaluate", "--data", data, "--out", "out", "--model=physiospeck", "--model=psf")
    assert json.loads((program.home / "out/metrics.json").read_text())["scans"] == 13
    assert "<img" in (program.home / "out" / REPORT_FILENAME).read_text(encoding="utf-8")


def test_audit_finds_identical_file(program, synthetic_bscans):
    data = write_dataset(program.home / "data", synthetic_bscans)
    shutil.copy(data / "healthy/0.bmp", data / "oedema/copy.bmp")
    program.run("audit", data / "healthy", data / "oedema", "--out", "out")
    assert "identical" in [row["kind"] for row in read_rows(program.home / "out/duplicates.csv")]


def test_ablate_runs_every_variant(program, synthetic_bscans):
    data = write_dataset(program.home / "data", synthetic_bscans)
    write_recipe(program.home)
    (program.home / "study.toml").write_text(STUDY)
    program.run("ablate", "--study", "study.toml", "--data", data, "--out", "out")
    assert {row["variant"] for row in read_rows(program.home / "out/trials.csv")} == {
        "first",
        "second",
    }
