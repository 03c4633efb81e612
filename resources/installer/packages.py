"""Packaging the frozen program for the operating system that built it."""

import os
import platform
import shutil
import sys
from pathlib import Path
from subprocess import check_call

from octviewer import __version__
from resources.installer.debian import write_deb

_NSIS_LIMIT_BYTES = 2_000_000_000


def write_packages(program: Path, work_directory: Path, compression_level: int) -> list[Path]:
    """Write the packages beside `program`. `compression_level` is xz's."""
    if sys.platform == "darwin":
        return [write_dmg(program, work_directory)]
    if sys.platform == "win32":
        if sum(file.stat().st_size for file in program.rglob("*")) < _NSIS_LIMIT_BYTES:
            return [write_setup(program, work_directory / "octviewer.ico")]
        stem = str(_get_package_path(program, "windows", ""))
        return [Path(shutil.make_archive(stem, "zip", program.parent, program.name))]
    return [
        write_deb(program, work_directory, compression_level),
        write_archive(program, compression_level),
    ]


def write_archive(program: Path, compression_level: int) -> Path:
    archive = _get_package_path(program, "linux", ".tar.xz")
    check_call(
        ["tar", "--owner=0", "--group=0", "-cJf", archive, "-C", program.parent, program.name],
        env=os.environ | {"XZ_OPT": f"-{compression_level} --threads=0"},
    )
    return archive


def write_setup(program: Path, icon: Path) -> Path:
    setup = _get_package_path(program, "windows", "-setup.exe")
    values = {"VERSION": __version__, "PROGRAM": program, "ICON": icon, "SETUP": setup}
    defines = (f"-D{name}={value}" for name, value in values.items())
    check_call(["makensis", "-V2", "-WX", *defines, Path(__file__).with_name("octviewer.nsi")])
    return setup


def write_dmg(program: Path, work_directory: Path) -> Path:
    image, volume = _get_package_path(program, "macos", ".dmg"), work_directory / "volume"
    shutil.rmtree(volume, ignore_errors=True)
    check_call(["ditto", program.with_name(f"{program.name}.app"), volume / "octviewer.app"])
    shutil.copy(program / "LICENCES.txt", volume)
    (volume / "Applications").symlink_to("/Applications")
    options = ["-volname", "octviewer", "-fs", "HFS+", "-format", "ULMO", "-ov"]
    check_call(["hdiutil", "create", *options, "-srcfolder", volume, image])
    return image


def _get_package_path(program: Path, system: str, suffix: str) -> Path:
    return program.with_name(
        f"{program.name}-{__version__}-{system}-{platform.machine().lower()}{suffix}"
    )
