import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QComboBox,
    QLabel,
    QLineEdit,
    QMessageBox,
    QPlainTextEdit,
    QTableWidget,
    QWidget,
)

from octviewer.classification.card import Scores
from octviewer.core.files import write_json
from octviewer.gui.workers import wait_until_idle
from tests.support.commands import run_command
from tests.support.mask_sets import (
    BandEngine,
    write_mask_set,
    write_placeholder_bundle,
)
from tests.support.toy_training import write_dataset, write_recipe
from trainer import jobs
from trainer.evaluation.plan import EvaluationPlan
from trainer.jobs import JobKind, JobSpec, JobState, JobStatus
from trainer.progress import Progress, SegmentationResult, ValidationResult

LEFT = Qt.MouseButton.LeftButton
RELEASED = Path(__file__).parents[1] / "released"
TOY_BUNDLE = RELEASED / "bundle-1"


@pytest.fixture
def workspace(open_window, tmp_path, synthetic_bscans):
    """The Train workspace, with a data set and a recipe selected."""
    workspace = open_window().workspaces.switch_to("Train")
    assert not workspace.training_form.start_button.isEnabled()
    dataset = write_dataset(tmp_path / "data", synthetic_bscans)
    workspace.open_paths([write_recipe(tmp_path, "baseline"), dataset])
    wait_until_idle(workspace)
    yield workspace
    for job in jobs.list_jobs(jobs.get_runs_directory()):
        jobs.stop_job(job.directory)


def wait_for_state(qtbot, workspace, state):
    view = workspace.job_view
    qtbot.waitUntil(lambda: bool(view.job) and view.job.state == state, timeout=200_000)


def enter_value(qtbot, workspace, key, text):
    field = workspace.training_form.recipe_form.parameter_form.rows[key].field
    field.setText(text)
    field.setModified(True)
    qtbot.keyClick(field, Qt.Key.Key_Return)
    wait_until_idle(workspace)


def write_ended_job(name, status, progress, kind=JobKind.TRAIN, dataset="data", **fields):
    directory = jobs.get_runs_directory() / name
    directory.mkdir(parents=True)
    spec = JobSpec(kind=kind, dataset=dataset, created_at=1e9, queued_at=1e9, pid=2**30, **fields)
    write_json(directory / jobs.SPEC_FILENAME, spec)
    write_json(directory / jobs.STATUS_FILENAME, status)
    write_json(directory / "progress.json", progress)
    return directory


def select_job(qtbot, workspace, directory):
    qtbot.waitUntil(lambda: directory in [job.directory for job in workspace.jobs])
    workspace.job_table.selectRow([job.directory for job in workspace.jobs].index(directory))
    wait_until_idle(workspace)


def read_cells(table):
    return [
        [item.text() for column in range(table.columnCount()) if (item := table.item(row, column))]
        for row in range(table.rowCount())
    ]


def collect_text(root):
    """All text that the widgets under `root` hold, whether or not they are visible."""
    texts = []
    for widget in root.findChildren(QWidget):
        texts += [widget.toolTip(), widget.accessibleName()]
        match widget:
            case QLabel() | QAbstractButton() | QLineEdit():
                texts.append(widget.text())
            case QPlainTextEdit():
                texts.append(widget.toPlainText())
            case QComboBox():
                texts += map(widget.itemText, range(widget.count()))
            case QTableWidget():
                texts += map(" ".join, read_cells(widget))
    return "\n".join(texts)


def test_training_form_shows_counts_warnings_and_invalid_values(workspace, qtbot, tmp_path):
    form = workspace.training_form
    panel = form.dataset_panel
    assert panel.status_label.text() == "13 scans, 2 labels"
    assert read_cells(panel.counts_table)[1] == ["OEDEMA", "5", "2", "0"]
    assert "broken.png cannot be used" in panel.warnings_label.text()
    enter_value(qtbot, workspace, "epochs", "0")
    assert "epochs" in form.error_label.text().lower()
    assert not form.start_button.isEnabled()
    enter_value(qtbot, workspace, "epochs", "7")
    assert form.recipe_form.recipe.epochs == 7
    assert form.start_button.isEnabled()

    (tmp_path / "data/hole").mkdir()
    panel.set_path(tmp_path / "data")
    wait_until_idle(workspace)
    assert "hole has no scans" in panel.warnings_label.text()
    assert not form.start_button.isEnabled()


def test_label_mapping_selected_model_label_reaches_submitted_recipe(workspace, qtbot, tmp_path):
    form = workspace.training_form
    panel = form.dataset_panel
    form.submitted.disconnect()
    assert panel.mapping_boxes == {}
    form.recipe_form.source_box.set_value("fine-tune")
    wait_until_idle(workspace)
    assert list(panel.mapping_boxes) == ["HEALTHY", "OEDEMA"]
    assert panel.mapping_boxes["HEALTHY"].currentText() == "New class"

    panel.mapping_boxes["HEALTHY"].set_value("NORMAL")
    wait_until_idle(workspace)
    assert [row[0] for row in read_cells(panel.counts_table)] == ["NORMAL", "OEDEMA"]
    assert panel.mapping_boxes["HEALTHY"].currentText() == "NORMAL"
    with qtbot.waitSignal(form.submitted) as submitted:
        qtbot.mouseClick(form.start_button, LEFT)
    assert submitted.args[0] == tmp_path / "data"
    assert submitted.args[1].label_map == {"HEALTHY": "NORMAL"}

    panel.mapping_boxes["HEALTHY"].set_value("HEALTHY")
    assert panel.recipe.label_map == {}


def test_job_view_worse_fine_tuned_model_is_shown_beside_starting_model(workspace, qtbot):
    def create_scores(recall):
        return Scores(20, recall, recall, 0, None, 0, 0, None, {"DME": recall})

    result = ValidationResult(saved=create_scores(0.5), initial=create_scores(0.9))
    history = [{"epoch": 1, "validation_loss": 0.1, "balanced_accuracy": 0.85}]
    progress = Progress(epochs=1, history=history, result=result)
    select_job(qtbot, workspace, write_ended_job("tuned-1", JobStatus(JobState.FINISHED), progress))
    view = workspace.job_view
    assert view.comparison_table.isVisible()
    cells = read_cells(view.comparison_table)
    assert cells[0] == ["Balanced accuracy", "90.0%", "50.0%"]
    assert cells[-1] == ["Recall, DME", "90.0%", "50.0%"]
    assert "worse" in view.status_label.text().lower()
    assert "50.0% ▼ worse" in read_cells(workspace.job_table)[0]
    assert "85.0%" not in collect_text(workspace)


def test_workspace_hide_patient_details_removes_every_name(workspace, qtbot, tmp_path):
    dataset = (tmp_path / "data").rename(tmp_path / "Smith")
    (dataset / "oedema/broken.png").rename(dataset / "oedema/Smith.png")
    (dataset / "healthy").rename(dataset / "Smith")
    bundle = shutil.copytree(TOY_BUNDLE, tmp_path / "Smith-model")
    recipe = tmp_path / "Smith.toml"
    recipe.write_text(f"name = 'Smith'\nstart_from = '{bundle}'")
    workspace.open_paths([recipe, dataset, bundle, dataset])
    workspace.evaluation_form.set_external_dataset(dataset)

    failure = JobStatus(JobState.FAILED, f"{dataset} cannot be read")
    failed_job = write_ended_job("Smith-1", failure, Progress(), dataset=str(dataset))
    (failed_job / "log.txt").write_text("skipped Smith.png: empty file\nepoch 1, train_loss 0.5\n")
    write_ended_job("Smith-2", JobStatus(JobState.FINISHED), Progress())
    evaluation_job = write_ended_job(
        "evaluation-1", JobStatus(JobState.FINISHED), Progress(), JobKind.EVALUATE, str(dataset)
    )
    for path in (RELEASED / "evaluation-1").iterdir():
        (evaluation_job / path.name).write_text(path.read_text().replace("twin/", "Smith/"))
    write_json(evaluation_job / "plan.json", EvaluationPlan(data=str(dataset), models=("a", "b")))

    hide_action = workspace.window().hide_details_action
    for directory in (evaluation_job, failed_job):
        select_job(qtbot, workspace, directory)
        assert "Smith" in collect_text(workspace.job_view)
        hide_action.setChecked(True)
        workspace.job_view.delete_button.click()
        qtbot.waitUntil(lambda: "smith" not in collect_text(workspace).lower(), timeout=2000)
        assert tmp_path.name not in collect_text(workspace)
        assert directory != failed_job or "epoch 1, train_loss 0.5" in collect_text(workspace)
        for dialog in workspace.findChildren(QMessageBox):
            dialog.close()
        hide_action.setChecked(False)
    assert "Smith.png cannot be used" in collect_text(workspace.training_form)
    assert workspace.training_form.dataset_panel.recipe.name == "Smith"


def test_training_job_outlives_window_and_its_model_opens_in_review(
    workspace, open_window, qtbot, scan_directory
):
    qtbot.mouseClick(workspace.training_form.start_button, LEFT)
    wait_for_state(qtbot, workspace, JobState.RUNNING)
    qtbot.mouseClick(workspace.job_view.stop_button, LEFT)
    wait_for_state(qtbot, workspace, JobState.STOPPED)
    qtbot.mouseClick(workspace.job_view.resume_button, LEFT)
    wait_for_state(qtbot, workspace, JobState.RUNNING)
    workspace.window().close()

    window = open_window()
    window.open_paths([scan_directory])
    workspace = window.workspaces.switch_to("Train")
    view, form = workspace.job_view, workspace.evaluation_form
    wait_for_state(qtbot, workspace, JobState.FINISHED)
    assert list(view.curves.series["validation_loss"].xData) == [1, 2]
    assert "epoch 2" in view.log_view.toPlainText()
    assert "saved model" in view.status_label.text()
    workspace.set_deidentified(True)
    assert "epoch 2" in view.log_view.toPlainText()
    workspace.set_deidentified(False)
    qtbot.mouseClick(view.use_button, LEFT)
    wait_until_idle(window)
    assert window.session.classifier.bundle.directory == view.job.bundle_directory
    assert window.review.isVisible()

    window.workspaces.switch_to("Train")
    qtbot.mouseClick(view.evaluate_button, LEFT)
    wait_until_idle(workspace)
    assert form.model_list.selected == [str(view.job.bundle_directory)]
    assert "trained on this data set" in form.error_label.text()
    assert not form.start_button.isEnabled()

    qtbot.mouseClick(view.delete_button, LEFT)
    buttons = workspace.findChild(QMessageBox).buttons()
    qtbot.mouseClick(next(button for button in buttons if button.text() == "Delete"), LEFT)
    wait_until_idle(workspace)
    assert workspace.jobs == form.model_list.selected == []


def test_evaluation_job_confusion_matrix_cell_opens_in_review(workspace, qtbot, tmp_path):
    form, view = workspace.evaluation_form, workspace.job_view.evaluation_view
    workspace.open_paths([TOY_BUNDLE, tmp_path / "data"])
    wait_until_idle(workspace)
    assert "does not have these labels: HEALTHY" in form.error_label.text()
    assert not form.start_button.isEnabled()
    form.model_list.checkboxes["physiospeck"].setChecked(False)
    for checkbox in form.experiment_boxes.values():
        checkbox.setChecked(False)
    wait_until_idle(workspace)
    qtbot.mouseClick(form.start_button, LEFT)
    wait_for_state(qtbot, workspace, JobState.FINISHED)
    wait_until_idle(workspace)
    title, value, interval = read_cells(view.metrics_table)[0]
    assert (title, value) == ("Accuracy", f"{view.evaluation.metrics.accuracy:.1%}")
    assert " to " in interval
    assert workspace.job_view.report_button.isVisible()
    assert str(workspace.job_view.job.bundle_directory) not in form.model_list.checkboxes

    no_prediction_cell = view.matrix.visualItemRect(view.matrix.item(1, 2)).center()
    with qtbot.waitSignal(workspace.scans_selected) as selected:
        qtbot.mouseClick(view.matrix.viewport(), LEFT, pos=no_prediction_cell)
    assert selected.args == [[tmp_path / "data/oedema/broken.png"]]
    assert workspace.window().review.isVisible()


def test_training_form_mask_set_needs_segmentation_recipe(workspace, qtbot, tmp_path):
    form = workspace.training_form
    panel = form.dataset_panel
    panel.set_path(write_mask_set(tmp_path / "set", train=["p1_1", "p1_2", "p2_1"]))
    wait_until_idle(workspace)
    assert "needs a segmentation recipe" in panel.warnings_label.text()
    assert not form.start_button.isEnabled()

    (panel.path / "classes.json").write_text('{"0": "vitreous", "1": "ONL", "3": "IRF"}')
    form.recipe_form.source_box.set_value("segmentation")
    enter_value(qtbot, workspace, "steps", "7")
    assert read_cells(panel.counts_table) == [["set", "2", "1", "0"]]
    form.submitted.disconnect()
    with qtbot.waitSignal(form.submitted) as submission:
        form.start_button.click()
    assert (submission.args[1].task, submission.args[1].steps) == ("segmentation", 7)


def test_segmentation_jobs_show_dice_and_lead_to_evaluation(
    workspace, qtbot, tmp_path, monkeypatch
):
    monkeypatch.setattr("octviewer.inference.devices.create_engine", BandEngine)
    dataset = write_mask_set(tmp_path / "Testname", train=["p1_1", "p2_1"])
    progress = Progress(
        epochs=1,
        history=[{"epoch": 1, "train_loss": 0.2, "validation_dice": 0.5}],
        segmentation_result=SegmentationResult({"IRF, Testname": 0.5}, {"IRF, Testname": 0.75}),
    )
    finished = JobStatus(JobState.FINISHED)
    run = write_ended_job("layers-1", finished, progress, dataset=str(dataset), task="segmentation")
    bundle = write_placeholder_bundle(run / "model")
    select_job(qtbot, workspace, run)
    view = workspace.job_view
    assert read_cells(workspace.job_table)[0][3] == "Dice 0.500 ▼ worse"
    assert read_cells(view.comparison_table) == [["IRF, Testname", "0.750", "0.500"]]
    assert view.segmentation_curves.series["validation_dice"].getData()[1].tolist() == [50]
    assert view.curves.isHidden()

    form = workspace.evaluation_form
    view.evaluate_button.click()
    form.axial_box.setValue(4)
    wait_until_idle(workspace)
    form.submitted.disconnect()
    with qtbot.waitSignal(form.submitted) as submission:
        form.start_button.click()
    [plan] = submission.args
    assert (plan.models, plan.split, plan.axial_um) == ((str(bundle),), "validation", 4)
    form.model_list.checkboxes["psf"].setChecked(True)
    assert form.model_list.selected == ["psf"]

    workspace.set_deidentified(True)
    assert "Testname" not in collect_text(workspace)
    output = write_ended_job("scores", finished, Progress(), JobKind.EVALUATE, task="segmentation")
    write_json(output / "plan.json", plan)
    assert run_command("evaluate", "--out", output, *plan.to_arguments()) == 0
    select_job(qtbot, workspace, output)
    assert "Testname" not in collect_text(workspace)
    classes, boundaries, _ = map(read_cells, view.segmentation_view.tables)
    assert [row[0] for row in classes] == ["vitreous", "retina", "below BM", "IRF"]
    assert boundaries[0][0] == "ILM"
    assert view.selected_model == str(bundle)


def test_use_in_review_segmentation_job_replaces_only_segmentation_model(
    fake_engine, workspace, qtbot
):
    run = write_ended_job("layers-1", JobStatus(JobState.FINISHED), Progress(), task="segmentation")
    bundle = write_placeholder_bundle(run / "model")
    select_job(qtbot, workspace, run)
    workspace.job_view.use_button.click()
    window = workspace.window()
    wait_until_idle(window)
    assert window.session.segmentation_bundle.directory == bundle
    assert "custom segmentation" in window.status_corner.model_button.text()
    window.model_menu.aboutToShow.emit()
    checked = [action.text() for action in window.model_menu.actions() if action.isChecked()]
    assert checked == ["physiospeck", "layers-1/model"]
