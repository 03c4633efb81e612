import os

import pytest

from octviewer.core import files
from octviewer.core.errors import InputError
from octviewer.core.files import atomic_path, write_atomic
from octviewer.core.parallel import parallel_map
from octviewer.core.resources import list_shipped, resolve_shipped
from tests.support.commands import read_directory


def deny_replace(monkeypatch, *, winerror, denial_count):
    """Make `os.replace` fail as it does on Windows. Return the list that records the attempts."""
    attempts = []
    replace = os.replace

    def replace_or_deny(source, destination):
        attempts.append(source)
        if len(attempts) <= denial_count:
            error = PermissionError(13, "denied")
            error.winerror = winerror
            raise error
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_deny)
    monkeypatch.setattr(files, "_RETRY_DELAYS_S", (0, 0, 0))
    return attempts


@pytest.mark.parametrize("winerror", [5, 32])
def test_write_atomic_sharing_violation_is_retried(tmp_path, monkeypatch, winerror):
    deny_replace(monkeypatch, winerror=winerror, denial_count=3)
    write_atomic(tmp_path / "status", b"new")
    assert read_directory(tmp_path) == {"status": b"new"}


@pytest.mark.parametrize(("winerror", "attempt_count"), [(32, 4), (None, 1)])
def test_write_atomic_persistent_denial_keeps_old_file(
    tmp_path, monkeypatch, winerror, attempt_count
):
    (tmp_path / "status").write_bytes(b"old")
    attempts = deny_replace(monkeypatch, winerror=winerror, denial_count=100)
    with pytest.raises(PermissionError):
        write_atomic(tmp_path / "status", b"new")
    assert len(attempts) == attempt_count
    assert read_directory(tmp_path) == {"status": b"old"}


def test_atomic_path_overlapping_writers_do_not_share_a_file(tmp_path):
    with atomic_path(tmp_path / "file") as temporary:
        temporary.write_bytes(b"slow writer")
        write_atomic(tmp_path / "file", b"fast writer")
    assert read_directory(tmp_path) == {"file": b"slow writer"}


def test_parallel_map_long_input_is_ordered_and_lazy():
    items = iter(range(1000))
    results = parallel_map(str, items, max_workers=2)
    assert [next(results) for _ in range(20)] == [str(number) for number in range(20)]
    results.close()
    assert next(items) < 30


@pytest.mark.parametrize(
    ("kind", "name"),
    [("model", "psf"), ("preset", "cirrus"), ("recipe", "psf"), ("study", "baselines")],
)
def test_resolve_shipped_name_or_path_gives_same_resource(kind, name):
    path = list_shipped(kind)[name]
    assert resolve_shipped(kind, name.upper()) == resolve_shipped(kind, str(path)) == path
    with pytest.raises(InputError, match=f"no {kind} missing: .*{name}"):
        resolve_shipped(kind, "missing")


def test_write_atomic_name_of_maximum_length_is_written(tmp_path):
    path = tmp_path / f"{'n' * 251}.pdf"
    write_atomic(path, b"report")
    assert path.read_bytes() == b"report"
