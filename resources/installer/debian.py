"""The .deb. It has no scripts, and touches nothing in a user's home."""

import os
import shutil
from pathlib import Path
from subprocess import check_call, check_output

from octviewer import __version__
from resources.installer.icon import SVG

_INSTALLER_DIRECTORY = Path(__file__).parent
_CONTROL = """\
Package: {name}
Version: {version}
Architecture: {architecture}
Maintainer: The octviewer authors
Installed-Size: {kibibytes}
Depends: {libraries}, fonts-dejavu-core
Recommends: fonts-inter, fonts-wqy-microhei, xdg-utils
Conflicts: {other}
Replaces: {other}
Section: science
Priority: optional
Description: classification, heatmaps and thickness maps for retinal OCT
 Triages scans and shows each prediction's heatmap and confidence. It works
 offline. It is decision support for research, not a certified medical device.
"""
# These link to the GPU's driver, which is optional, and need an older glibc than Qt does.
_GPU_DIRECTORIES = {"cuda", "nvidia", "torch", "torchvision"}


def write_deb(program: Path, work_directory: Path, compression_level: int) -> Path:
    """`program` is the frozen program's directory, which gives the package its name."""
    name = program.name
    root = work_directory / "debian" / name
    shutil.rmtree(root.parent, ignore_errors=True)
    install_directory = shutil.copytree(
        program, root / "usr/lib/octviewer", symlinks=True, copy_function=os.link
    )
    for source, destination in [
        (_INSTALLER_DIRECTORY / "octviewer.desktop", "applications/octviewer.desktop"),
        (_INSTALLER_DIRECTORY / "mime.xml", "mime/packages/octviewer.xml"),
        (SVG, "icons/hicolor/scalable/apps/octviewer.svg"),
        (program / "LICENCES.txt", f"doc/{name}/copyright"),
    ]:
        (target := root / "usr/share" / destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    for directory in ("usr/bin", "DEBIAN"):
        (root / directory).mkdir()
    (root / "usr/bin/octviewer").symlink_to("../lib/octviewer/octviewer")
    architecture = check_output(["dpkg", "--print-architecture"], text=True).strip()
    control = _CONTROL.format(
        name=name,
        version=__version__,
        architecture=architecture,
        kibibytes=sum(file.lstat().st_size for file in root.rglob("*")) // 1024,
        libraries=_find_dependencies(install_directory, work_directory),
        other="octviewer-full" if name == "octviewer" else "octviewer",
    )
    (root / "DEBIAN/control").write_text(control, encoding="utf-8")
    check_call(["chmod", "-R", "u=rwX,go=rX", root])
    package = program.with_name(f"{name}_{__version__}_{architecture}.deb")
    check_call(
        [
            "dpkg-deb",
            "--root-owner-group",
            "-Zxz",
            f"-z{compression_level}",
            "--build",
            root,
            package,
        ]
    )
    return package


def _find_dependencies(install_directory: Path, work_directory: Path) -> str:
    """Read from the binaries, so the versions are those that this build needs, glibc's too."""
    internal = install_directory / "_internal"
    libraries = [file for file in internal.rglob("*.so*") if not file.is_symlink()]
    linked = [
        file for file in libraries if file.relative_to(internal).parts[0] not in _GPU_DIRECTORIES
    ]
    (work_directory / "debian/control").touch()  # dpkg-shlibdeps requires this file
    command = ["dpkg-shlibdeps", "-O", "--warnings=0", "--ignore-missing-info"]
    command += [f"-l{directory}" for directory in sorted({file.parent for file in libraries})]
    output = check_output(
        [*command, install_directory / "octviewer", *linked], cwd=work_directory, text=True
    )
    return output.strip().removeprefix("shlibs:Depends=")
