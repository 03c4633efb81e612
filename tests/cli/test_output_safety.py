"""No command destroys a user's file, mixes two runs, or fails with a traceback on its output."""

import shutil
from pathlib import Path

import pytest

from octviewer.core import output
from tests.support.commands import REPOSITORY_ROOT, read_directory, run_command, run_python

SCAN = "scans/healthy.png"
SMALL_PHANTOM = ["--set=rows=128", "--set=columns=128", "--set=axial_um=12"]
FILE_COMMANDS = {
    "report": ["report", SCAN],
    "fit": ["fit", SCAN],
    "sweep": ["sweep", "--count=1", "--vary=noise.snr_db=30", *SMALL_PHANTOM],
}
DIRECTORY_COMMANDS = {
    "analyze": ["analyze", SCAN, "--maps=heatmap"],
    "evaluate": ["evaluate", "--data=scans/labels.csv", "--experiments=none"],
    "audit": ["audit", "scans", "scans"],
    "simulate": ["simulate", *SMALL_PHANTOM],
}
COMMANDS = FILE_COMMANDS | DIRECTORY_COMMANDS


@pytest.fixture(autouse=True)
def _enter_working_directory(scan_directory, monkeypatch):
    (scan_directory / "labels.csv").write_text("file,label\nhealthy.png,NORMAL\ndrusen.png,AMD\n")
    monkeypatch.chdir(scan_directory.parent)
    monkeypatch.setattr(output, "LOCK_TIMEOUT_S", 0)


@pytest.fixture
def run_failing_command(capsys, monkeypatch):
    """Run a command that must fail before it decodes or renders anything; return its message."""

    def fail_test(*_, **__):
        pytest.fail("the work started")

    def run_and_get_error(*argv):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr("octviewer.scans.volume.BScan.__init__", fail_test)
            patch.setattr("octviewer.phantom.renderer.Renderer.render_image", fail_test)
            assert run_command(*argv) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run_and_get_error


@pytest.mark.parametrize("command", FILE_COMMANDS)
@pytest.mark.parametrize("destination", [SCAN, "scans/drusen.png", "scans/labels.csv", ".", "/"])
def test_file_command_destination_not_own_output_is_refused(
    run_failing_command, command, destination
):
    expected = read_directory(Path("scans"))
    assert destination in run_failing_command(*COMMANDS[command], "--out", destination)
    assert read_directory(Path("scans")) == expected


def test_fit_destination_is_its_preset_is_refused(run_failing_command):
    shutil.copy(REPOSITORY_ROOT / "tests/released/preset-1.toml", "preset.toml")
    assert "is an input" in run_failing_command(
        "fit", SCAN, "--preset=preset.toml", "--out=preset.toml"
    )


def test_report_dicom_destination_is_a_file_is_refused(run_failing_command):
    assert "File exists" in run_failing_command("report", SCAN, "--out=a.pdf", "--dicom", SCAN)


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["analyze", SCAN], "results.csv"),
        (["analyze", SCAN], "maps.h5"),
        (COMMANDS["evaluate"], "report.html"),
        ([*COMMANDS["evaluate"], "--progress"], "progress.json"),
        (COMMANDS["audit"], "patients.csv"),
        (COMMANDS["simulate"], "labels.csv"),
    ],
)
def test_directory_command_foreign_file_is_refused(run_failing_command, argv, name):
    (directory := Path("out")).mkdir()
    (directory / name).write_text("mine")
    assert name in run_failing_command(*argv, "--out=out")
    assert read_directory(directory) == {name: b"mine"}


@pytest.mark.parametrize("command", DIRECTORY_COMMANDS)
def test_directory_command_overlapping_run_is_refused(run_failing_command, command):
    with output.claim_output_directory(Path("out"), "analyze"):
        assert "another process" in run_failing_command(*COMMANDS[command], "--out=out")


@pytest.mark.parametrize("command", ["report", "sweep", *DIRECTORY_COMMANDS])
def test_command_own_earlier_output_is_replaced(command):
    assert run_command(*COMMANDS[command], "--out=out") == 0
    assert run_command(*COMMANDS[command], "--out=out") == 0


def test_evaluate_into_analyze_directory_is_refused(run_failing_command):
    assert run_command(*COMMANDS["analyze"], "--out=out") == 0
    expected = read_directory(Path("out"))
    assert "octviewer analyze" in run_failing_command(*COMMANDS["evaluate"], "--out=out")
    assert read_directory(Path("out")) == expected


def test_analyze_without_maps_removes_earlier_maps():
    assert run_command(*COMMANDS["analyze"], "--out=out") == 0
    assert run_command("analyze", SCAN, "--out=out") == 0
    assert read_directory(Path("out")).keys() == {"results.csv", "eyes.csv"}


@pytest.mark.parametrize(
    ("argv", "limit_bytes"),
    [
        (["analyze", "scans", "--no-cache", "--out=out"], 200),
        (["analyze", "scans", "--no-cache", "--maps=heatmap", "--out=out"], 150_000),
        (["simulate", "--out=out"], 20_000),
        (["report", SCAN, "--out=out/report.pdf", "--dicom=out"], 60_000),
    ],
)
def test_command_full_disk_prints_one_line_and_keeps_earlier_output(argv, limit_bytes):
    assert run_command(*COMMANDS["analyze"], "--out=out") == 0
    expected = read_directory(Path("out"))
    script = f"""
import pathlib, resource, sys, platformdirs
from octviewer.cli.main import main
platformdirs.user_cache_path = platformdirs.user_data_path = lambda *_, **__: pathlib.Path("user")
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit_bytes}, {limit_bytes}))
sys.exit(main())
"""
    process = run_python(script, *argv)
    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    assert line.startswith("octviewer: out")
    assert line.endswith(": File too large")
    assert read_directory(Path("out")) == expected
