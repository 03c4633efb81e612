"""The frozen program's entry point. It also acts as the interpreter for background jobs."""

import faulthandler
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

_PACKAGES = ("octviewer", "trainer")


def parse_module_arguments(arguments: list[str]) -> tuple[str, list[str]]:
    """The module to run and its arguments, from `[-P] [-X faulthandler] -m MODULE ...`."""
    rest = arguments
    for option in (["-P"], ["-X", "faulthandler"]):
        if rest[: len(option)] == option:
            rest = rest[len(option) :]
    match rest:
        case ["-m", module, *remaining] if module.partition(".")[0] in _PACKAGES:
            return module, remaining
    return "octviewer", arguments


def _restore_library_path() -> None:
    """A child process, such as a browser, must load the system's libraries, not bundled ones."""
    os.environ.pop("LD_LIBRARY_PATH", None)
    if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
        os.environ["LD_LIBRARY_PATH"] = original
    os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # a job's bootloader then sets it again


def _open_null_streams() -> None:
    """Without a console, sys.stdout and sys.stderr are None, which breaks progress bars."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115


def main() -> None:
    _open_null_streams()
    if sys.platform == "linux":
        _restore_library_path()
    if sys.platform == "win32":  # a windowed program would not pass its log on to its children
        sys.executable = str(Path(sys.executable).with_name("octviewer.exe"))
    multiprocessing.freeze_support()
    faulthandler.enable()
    module, sys.argv[1:] = parse_module_arguments(sys.argv[1:])
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
