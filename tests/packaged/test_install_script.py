"""resources/install.sh, in a copy of the checkout, with stub interpreters and a stub uv."""

import shutil
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the script needs a POSIX system")

# It passes the version check, logs its arguments, and copies itself into a new environment.
REQUIRED_PYTHON = """
echo "$*" >> "$HOME/calls"
if [[ $2 == venv ]]; then mkdir -p .venv/bin; cp "$0" .venv/bin/python; fi
"""
OTHER_PYTHON = "exit 1"
UV = 'if [[ $2 == find ]]; then echo "$HOME/downloaded/python"; fi'


def run_installer(checkout, stubs):
    for name, script in stubs.items():
        (path := checkout / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!{shutil.which('bash')}\n{script}\n")
        path.chmod(0o755)
    for tool in ("cp", "dirname", "mkdir", "mktemp", "rm"):
        (checkout / "bin" / tool).symlink_to(shutil.which(tool))
    (checkout / "resources").mkdir()
    for name in ("resources/install.sh", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / name, checkout / name)
    return subprocess.run(
        [shutil.which("bash"), checkout / "resources/install.sh"],
        env={"PATH": str(checkout / "bin"), "HOME": str(checkout)},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    "stubs",
    [
        {"bin/python3.14": REQUIRED_PYTHON},
        {"bin/python3.14": REQUIRED_PYTHON, ".venv/bin/python": OTHER_PYTHON},
        {"bin/python3.14": OTHER_PYTHON, "bin/uv": UV, "downloaded/python": REQUIRED_PYTHON},
    ],
    ids=["on the path", "environment of another version", "downloaded by uv"],
)
def test_install_script_uses_required_python(tmp_path, stubs):
    process = run_installer(tmp_path, {"bin/python3": OTHER_PYTHON} | stubs)
    assert process.returncode == 0, process.stderr
    calls = (tmp_path / "calls").read_text().splitlines()
    assert "-m venv --clear .venv" in calls
    assert calls[-1] == "-m pip install --editable .[dev]"


@pytest.mark.parametrize("stubs", [{}, {"bin/uv": "exit 1"}])
def test_install_script_python_unobtainable_prints_one_line(tmp_path, stubs):
    process = run_installer(tmp_path, {"bin/python3": OTHER_PYTHON} | stubs)
    assert process.returncode == 1
    [line] = process.stderr.splitlines()
    assert line.startswith("octviewer needs Python 3.14: install it")
