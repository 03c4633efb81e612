"""Captures the screenshots in docs/, from simulated scans.

xvfb-run -a -s "-screen 0 1366x768x24" python -m tests.screenshot [review] [phantom] [train]
"""

import os
import sys
import time
from pathlib import Path

from octviewer.gui.workers import wait_until_idle
from octviewer.phantom.export import export_dataset
from octviewer.phantom.parameters import Pathology, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.sampling import sample_eyes
from tests.benchmarks.driving import open_isolated_window, run_event_loop, wait_until
from trainer import jobs

DOCS = Path(__file__).parents[1] / "docs"
LABELS = ("NORMAL", "CNV", "CSR")
EYE_COUNT = 32
RECIPE = """
name = "tiny"
epochs = 14
batch_size = 8
learning_rate = 3e-3
validation_share = 0.25
pretrained = false
preprocessing = { height = 64, width = 64, follow_retina = true }
loss.domain = 0

[network]
name = "physiospeck"
stem_width = 8
morphology_width = 8
physics_width = 8
fusion_width = 16
head_width = 16
"""


def wait_with_timeout(predicate, timeout_s=600):
    deadline = time.monotonic() + timeout_s
    wait_until(lambda: predicate() or time.monotonic() > deadline)
    if not predicate():
        raise TimeoutError(f"the condition was not met within timeout_s={timeout_s}")


def prepare_review(window, _):
    window.welcome.demo_button.click()
    wait_until_idle(window, timeout_s=600)
    worklist = window.review.worklist
    worklist.select_item(next(item for item in worklist.model.items if "visit 1" in item.file_name))
    wait_until_idle(window, timeout_s=600)
    window.statusBar().clearMessage()


def prepare_phantom(window, _):
    workspace = window.workspaces.switch_to("Phantom")
    workspace.editor.apply_state(workspace.editor.state.with_pathology(Pathology.CNV))
    workspace.editor.set_value("lesion.severity", 0.7)
    wait_until_idle(window, timeout_s=600)


def prepare_train(window, temporary_directory):
    data_directory = temporary_directory / "simulated" / "eyes"
    recipe = temporary_directory / "tiny.toml"
    cases = (replace_parameters(load_preset(), {"pathology": label}) for label in LABELS)
    list(
        export_dataset(
            (eye for case in cases for eye in sample_eyes(case, EYE_COUNT, 0)),
            data_directory,
            "spectralis",
        )
    )
    recipe.write_text(RECIPE)
    workspace = window.workspaces.switch_to("Train")
    workspace.open_paths([data_directory, recipe])
    wait_with_timeout(workspace.training_form.start_button.isEnabled)
    workspace.training_form.start_button.click()
    try:
        wait_with_timeout(lambda: workspace.job_view.job and not workspace.job_view.job.is_active)
    finally:
        for job in jobs.list_jobs(jobs.get_runs_directory()):
            if job.is_active:
                jobs.stop_job(job.directory)
    job = workspace.job_view.job
    assert job.state == jobs.JobState.FINISHED, job.error
    log = job.directory / jobs.LOG_FILENAME
    log.write_text(
        log.read_text().replace(f"{temporary_directory}/", "").replace("octviewer/runs", "runs")
    )


def main(names, window):
    sys.excepthook = sys.__excepthook__
    window.resize(1366, 768)
    scenarios = {"review": prepare_review, "phantom": prepare_phantom, "train": prepare_train}
    for name in names or scenarios:
        scenarios[name](window, Path(os.environ["XDG_DATA_HOME"]))
        run_event_loop(1.5)
        window.grab().save(str(DOCS / f"{name}.png"))


if __name__ == "__main__":
    with open_isolated_window() as window:
        main(sys.argv[1:], window)
