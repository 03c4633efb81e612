import sys
import threading

import pytest
from PySide6.QtWidgets import QLabel, QMessageBox
from tqdm import tqdm

from octviewer.analysis.credits import get_data_credits
from octviewer.classification.bundle import load_classifier_bundle
from octviewer.cli.main import main
from octviewer.core import error_log
from octviewer.core.errors import InputError
from octviewer.gui.error_dialogs import ExceptionHook
from octviewer.gui.help import AboutDialog
from octviewer.inference.bundle import WEIGHTS_FILE
from octviewer.inference.devices import create_engine
from resources.installer import contents, launch
from resources.installer.launch import parse_module_arguments
from tests.support.fake_engine import FakeEngine


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_log_path", lambda *_, **__: tmp_path / "log")
    return error_log.get_log_path()


def test_clinic_edition_without_weights_loads_bundle_and_rejects_full_features(
    tmp_path, monkeypatch, capsys
):
    shipped_bundle = load_classifier_bundle()
    version = shipped_bundle.compute_version()
    for name in ("card.json", "model.onnx"):
        (tmp_path / name).write_bytes((shipped_bundle.directory / name).read_bytes())
    monkeypatch.setitem(sys.modules, "torch", None)
    assert load_classifier_bundle(tmp_path).compute_version() == version
    assert load_classifier_bundle(tmp_path).compute_fingerprint()
    assert main(["train", "--data", str(tmp_path), "--recipe", "psf", "--out", "run"]) == 1
    assert "`octviewer train` belongs to the full edition" in capsys.readouterr().err
    with pytest.raises(InputError, match="cuda belongs to the full edition"):
        create_engine(shipped_bundle, "cuda")


def test_clinic_window_disables_full_features_and_credits_data(
    fake_engine, open_window, monkeypatch
):
    monkeypatch.setattr("octviewer.core.edition.find_spec", lambda _: None)
    window = open_window()
    assert "full edition" in window.workspaces.switch_to("Train").findChild(QLabel).text()
    for box in (window.review.viewer.overlays.method, window.review.viewer.overlays.layer):
        first_item, *other_items = (box.model().item(row) for row in range(box.count()))
        assert first_item.isEnabled()
        assert {
            (item.isEnabled(), item.text().endswith("(full edition)")) for item in other_items
        } == {(False, True)}
    assert get_data_credits()[0] in AboutDialog(window).tabs.widget(0).toPlainText()


def test_window_after_cpu_fallback_shows_reason(fake_engine, open_window, monkeypatch):
    reason = "the device cuda is not available: the driver is too old"
    monkeypatch.setattr(FakeEngine, "fallback_reason", reason)
    window = open_window()
    assert reason in window.statusBar().currentMessage()
    assert reason in window.status_corner.device_label.toolTip()


def test_exception_hook_thread_error_is_shown_and_logged_without_names(
    qtbot, log_path, monkeypatch, capsys
):
    qtbot.addWidget(window := QLabel())
    for module in (sys, threading):
        monkeypatch.setattr(module, "excepthook", module.excepthook)
    ExceptionHook(window, lambda: False)

    def read_scan():
        try:
            {}["Testname"]
        except KeyError as error:
            raise ValueError("/scans/Testname.dcm") from error

    threading.Thread(target=read_scan).start()
    qtbot.waitUntil(lambda: window.findChild(QMessageBox) is not None)
    assert str(log_path) in window.findChild(QMessageBox).text()
    window.findChild(QMessageBox).close()
    for text in (log_path.read_text(), capsys.readouterr().err):
        assert all(word in text for word in ("ValueError", "read_scan", "caused by KeyError"))
        assert "Testname" not in text


def test_error_log_over_max_bytes_rotates(log_path, monkeypatch):
    monkeypatch.setattr(error_log, "MAX_BYTES", 300)
    for _ in range(20):
        error_log.log_error(ValueError())
    sizes = [file.stat().st_size for file in log_path.parent.iterdir()]
    assert len(sizes) == 3
    assert max(sizes) < 320


def test_split_module_foreign_module_is_not_run():
    assert parse_module_arguments(["-P", "-m", "trainer.jobs.worker", "run"]) == (
        "trainer.jobs.worker",
        ["run"],
    )
    job_argv = ["-P", "-X", "faulthandler", "-m", "octviewer", "train"]
    assert parse_module_arguments(job_argv) == ("octviewer", ["train"])
    for argv in (["-m", "pip"], ["analyze", "-m", "octviewer"], []):
        assert parse_module_arguments(argv) == ("octviewer", argv)


def test_launcher_without_console_supports_progress_bars(monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, None)
    launch._open_null_streams()
    with sys.stdout, sys.stderr:
        assert list(tqdm([1], disable=None)) == [1]


def test_installer_weights_ship_only_in_full_edition():
    for full in (False, True):
        assert (
            any(file.endswith(WEIGHTS_FILE) for file, _ in contents.list_data_files(full)) == full
        )
