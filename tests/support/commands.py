"""Running the `octviewer` program from tests."""

import os
import subprocess
import sys
from pathlib import Path

from octviewer.cli.main import main

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_command(*arguments):
    """Run the program in this process and return its exit code."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as system_exit:
        return system_exit.code


def run_python(script, *arguments):
    """Run `script` in a new interpreter, capturing its output."""
    command = [sys.executable, "-Bc", script, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def read_directory(directory):
    """Return the content of each file by name, and None for a subdirectory."""
    return {
        path.name: path.read_bytes() if path.is_file() else None for path in directory.iterdir()
    }
