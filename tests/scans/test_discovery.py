import os
import shutil
from pathlib import Path

import pytest

from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume


def list_relative_paths(root, *paths):
    return [path.relative_to(root).as_posix() for path in find_scans(paths or [root])]


def test_find_scans_nested_directories_in_natural_order(tmp_path):
    (tmp_path / "eye").mkdir()
    for name in ["eye/s10.PNG", "eye/S2.tif", "Thumbs.db", ".DS_Store", "._a.png", "notes.txt"]:
        (tmp_path / name).write_text("text")
    (tmp_path / "no extension").write_bytes(b"\xff\xd8\xff\xe0")
    assert list_relative_paths(tmp_path) == ["eye/S2.tif", "eye/s10.PNG", "no extension"]


def test_find_scans_symlink_loop_lists_each_file_once(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "itself").symlink_to(tmp_path / "itself")
    assert list_relative_paths(tmp_path, tmp_path, tmp_path / "a.png", tmp_path) == ["a.png"]


def test_find_scans_broken_link_and_pipe_report_cause(tmp_path):
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    gone, pipe = find_scans([tmp_path])
    with pytest.raises(ScanError, match="No such file"):
        open_volume(gone)
    with pytest.raises(ScanError, match="not a regular file"):
        open_volume(pipe)


@pytest.fixture
def deep_tree(tmp_path, monkeypatch):
    """A tree deeper than both the recursion limit and PATH_MAX, with an image at depth 980."""
    monkeypatch.chdir(tmp_path)
    for depth in range(1030):
        if depth == 980:
            Path("a.png").touch()
        os.mkdir("dir")
        os.chdir("dir")
    yield tmp_path
    for _ in range(1030):
        os.chdir("..")
        shutil.rmtree("dir")


def test_find_scans_deep_tree_reports_unreachable_directory(deep_tree):
    image, unreachable = find_scans([deep_tree])
    assert image == deep_tree.joinpath(*["dir"] * 980, "a.png")
    with pytest.raises(ScanError, match="name too long"):
        open_volume(unreachable)
