import errno
import os
import subprocess
import sys

import h5py
import pytest

from octviewer.core import output
from octviewer.core.errors import InputError
from octviewer.core.output import (
    check_output_file,
    claim_output_directory,
    prepare_directory,
    stage_output_directory,
)
from tests.support.commands import REPOSITORY_ROOT, read_directory

# Headers as release 0.3.0 wrote them.
RESULTS = "path,frame,status,label,confidence,entropy,quality,p_CNV,p_NORMAL,message\r\n"
EYES = "path,first_frame,frames,eye,status,label,support,key_frame,message\r\n"
LABELS = "file,label,patient,source,scanner\r\n"


@pytest.fixture(autouse=True)
def _no_lock_timeout(monkeypatch):
    monkeypatch.setattr(output, "LOCK_TIMEOUT_S", 0)


def write_analysis(directory, run_name):
    (directory / "results.csv").write_text(RESULTS + run_name)
    (directory / "eyes.csv").write_text(EYES + run_name)


def write_maps(directory):
    with h5py.File(directory / "maps.h5", "w") as file:
        file.attrs["format_version"] = 1
        file["0/heatmap"] = [1.0]


def publish_analysis(directory, run_name):
    with stage_output_directory(directory, "analyze") as staging:
        write_analysis(staging, run_name)


def test_stage_earlier_set_is_replaced_and_unrelated_files_are_kept(tmp_path):
    write_analysis(tmp_path, "old")
    write_maps(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    publish_analysis(tmp_path, "new")
    assert read_directory(tmp_path) == {
        "results.csv": f"{RESULTS}new".encode(),
        "eyes.csv": f"{EYES}new".encode(),
        "notes.txt": b"mine",
    }


def test_stage_failure_keeps_earlier_set_and_names_the_destination(tmp_path):
    write_analysis(tmp_path, "old")
    expected = read_directory(tmp_path)

    def fill_disk():
        with stage_output_directory(tmp_path, "analyze") as staging:
            write_analysis(staging, "new")
            raise OSError(errno.ENOSPC, "disk full", str(staging / "maps.h5"))

    with pytest.raises(OSError, match="disk full") as raised:
        fill_disk()
    assert raised.value.filename == str(tmp_path / "maps.h5")
    assert read_directory(tmp_path) == expected


def test_stage_file_open_in_another_program_rolls_back(tmp_path, monkeypatch):
    write_analysis(tmp_path, "old")
    expected = read_directory(tmp_path)

    def replace_unless_open(source, destination):
        if source == tmp_path / "eyes.csv":
            raise PermissionError
        os.replace(source, destination)

    monkeypatch.setattr(output, "replace_file", replace_unless_open)
    with pytest.raises(PermissionError):
        publish_analysis(tmp_path, "new")
    assert read_directory(tmp_path) == expected


def test_stage_every_intermediate_state_holds_one_run(tmp_path, monkeypatch):
    write_analysis(tmp_path, "old")
    states = []

    def replace_and_record(source, destination):
        os.replace(source, destination)
        states.append({path.name: path.read_text()[-3:] for path in tmp_path.glob("*.csv")})

    monkeypatch.setattr(output, "replace_file", replace_and_record)
    publish_analysis(tmp_path, "new")
    assert states == [
        {"eyes.csv": "old"},
        {},
        {"eyes.csv": "new"},
        {"eyes.csv": "new", "results.csv": "new"},
    ]


def test_stage_simulate_keeps_earlier_images(tmp_path):
    for name in ("a.png", "b.png"):
        with stage_output_directory(tmp_path, "simulate") as staging:
            (staging / name).write_text(name)
            (staging / "labels.csv").write_text(LABELS + name)
    assert read_directory(tmp_path).keys() == {"a.png", "b.png", "labels.csv"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (command, pattern.replace("?", "0"))
        for command, patterns in output._OUTPUT_SETS.items()
        for pattern in patterns
    ],
)
def test_claim_foreign_file_is_refused(tmp_path, command, name):
    (tmp_path / name).write_text("patient,visual_acuity\n")
    with pytest.raises(InputError, match=name), claim_output_directory(tmp_path, command):
        pytest.fail("the work started")
    assert read_directory(tmp_path) == {name: b"patient,visual_acuity\n"}


def test_claim_foreign_hdf5_is_refused(tmp_path):
    with h5py.File(tmp_path / "maps.h5", "w") as file:
        file.attrs["format_version"] = 1
        file["thickness"] = [1.0]
    with pytest.raises(InputError, match=r"maps\.h5 exists"):
        publish_analysis(tmp_path, "new")


def test_claim_results_with_added_column_is_refused(tmp_path):
    (tmp_path / "results.csv").write_text(RESULTS.replace("message", "message,my_grade"))
    with pytest.raises(InputError, match=r"results\.csv exists"):
        publish_analysis(tmp_path, "new")


def test_claim_other_commands_set_is_refused(tmp_path):
    write_analysis(tmp_path, "old")
    with (
        pytest.raises(InputError, match="output of `octviewer analyze`"),
        claim_output_directory(tmp_path, "evaluate"),
    ):
        pytest.fail("the work started")


@pytest.mark.parametrize("command", ["train", "ablate"])
def test_claim_run_inside_data_set_is_refused_and_not_created(tmp_path, command):
    with (
        pytest.raises(InputError, match="inside the data set"),
        claim_output_directory(tmp_path / "run", command, inputs=[tmp_path]),
    ):
        pytest.fail("the work started")
    assert read_directory(tmp_path) == {}


def test_claim_removes_temporary_files_of_killed_run(tmp_path):
    (tmp_path / ".partial-0123abcd-scans.h5").touch()
    (unrelated := tmp_path / ".partial-0123abcd-report.pdf").touch()
    with claim_output_directory(tmp_path, "train"):
        pass
    assert list(tmp_path.iterdir()) == [unrelated]


def test_lock_excludes_second_process_until_holder_is_killed(tmp_path):
    script = """
import pathlib, sys
from octviewer.core.output import stage_output_directory
with stage_output_directory(pathlib.Path(sys.argv[1]), "analyze") as staging:
    (staging / "maps.h5").touch()
    print(flush=True)
    sys.stdin.read()
"""
    command = [sys.executable, "-c", script, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(InputError, match="another process is writing"):
            publish_analysis(tmp_path, "new")
        holder.kill()
    publish_analysis(tmp_path, "new")
    assert read_directory(tmp_path).keys() == {"results.csv", "eyes.csv"}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_check_output_file_link_to_input_is_refused(tmp_path, link):
    preset = tmp_path / "preset.toml"
    preset.write_bytes((REPOSITORY_ROOT / "tests/released/preset-1.toml").read_bytes())
    link(preset, alias := tmp_path / "alias.toml")
    check_output_file(alias, "fit")
    with pytest.raises(InputError, match="is an input"):
        check_output_file(alias, "fit", inputs=[preset])


def test_check_output_file_empty_file_is_accepted(tmp_path):
    (path := tmp_path / "report.pdf").touch()
    check_output_file(path, "report")
    assert read_directory(tmp_path) == {"report.pdf": b""}


def test_prepare_directory_too_deep_raises_os_error(tmp_path):
    with pytest.raises(OSError, match="too long"):
        prepare_directory(tmp_path.joinpath(*["d" * 200] * 30))
