"""Smoke tests of the frozen program that OCTVIEWER_PROGRAM names.

It runs with an empty PATH and a temporary home directory. Under root it runs as nobody, so that
file permissions apply.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

_INHERITED_VARIABLES = ("DISPLAY", "SYSTEMROOT", "TEMP", "USERNAME", "PROCESSOR_ARCHITECTURE")
_NOBODY_UID = 65534


class Program:
    def __init__(self, path, home):
        self.path, self.home, self.processes = path, home, []
        self._environment = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        }
        self._environment |= {"PATH": "", "HOME": str(home), "LANG": "C.UTF-8"}
        for name in ("USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            self._environment[name] = str(home)
        if cookie := os.environ.get("XAUTHORITY"):
            shutil.copyfile(cookie, home / ".Xauthority")
        self._user = {}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            os.chown(home, _NOBODY_UID, _NOBODY_UID)
            self._user = {"user": _NOBODY_UID, "group": _NOBODY_UID, "extra_groups": []}

    def start(self, *arguments, **streams):
        process = subprocess.Popen(
            [self.path, *map(str, arguments)],
            cwd=self.home,
            env=self._environment,
            encoding="utf-8",
            **self._user,
            **streams,
        )
        self.processes.append(process)
        return process

    def run(self, *arguments, code=0):
        """Assert the exit `code`. Return stdout, or stderr if `code` is not 0."""
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == code, stderr
        return stderr if code else stdout

    def wait_until(self, condition, timeout_s=120):
        """Poll `condition`. Fail if the newest process exits or logs an error."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            assert self.processes[-1].poll() is None
            assert self.read_error_logs() == []
            assert time.monotonic() < deadline
            time.sleep(0.5)
        return result

    def read_error_logs(self):
        return [log.read_text() for log in self.home.rglob("errors.log")]


@pytest.fixture(scope="session")
def program_path():
    if not (path := os.environ.get("OCTVIEWER_PROGRAM")):
        pytest.skip("OCTVIEWER_PROGRAM is not set")
    return Path(path).absolute()


@pytest.fixture(scope="session")
def is_full(program_path):
    directory = program_path.resolve().parent
    return any(
        (directory / subdirectory / "torch").is_dir()
        for subdirectory in ("_internal", "../Frameworks")
    )


@pytest.fixture
def program(program_path):
    with tempfile.TemporaryDirectory(suffix=" é") as home:
        yield (program := Program(program_path, Path(home)))
        for process in program.processes:
            process.kill()
            process.wait()
        assert program.read_error_logs() == []
