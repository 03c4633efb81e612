"""Output safety: a command replaces only its own output, and never mixes two runs.

Ownership is decided from a file's content. It therefore needs no marker file, holds for the
output of earlier releases, and ends when the user saves something else under the same name.
"""

import errno
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from octviewer.core.errors import InputError
from octviewer.core.files import TEMPORARY_PREFIX, replace_file

FileKind = Literal["report", "fit", "sweep", "progress"]
Command = Literal["analyze", "evaluate", "audit", "simulate", "train", "ablate"]
Recognizer = Callable[[Path], bool]

LOCK_TIMEOUT_S = 2.0
"""Long enough for a process that was just killed to exit."""
_LOCK_NAME = ".octviewer.lock"
_STAGING_NAME = ".octviewer-staging"


def _match_content(pattern: str) -> Recognizer:
    def matches(path: Path) -> bool:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return re.match(pattern.encode(), data, re.DOTALL) is not None

    return matches


def _match_hdf5(attribute: str, member_pattern: str = ".*") -> Recognizer:
    def matches(path: Path) -> bool:
        import h5py  # slow to import

        with suppress(OSError), path.open("rb") as raw, h5py.File(raw) as file:
            return attribute in file.attrs and all(re.fullmatch(member_pattern, n) for n in file)
        return False

    return matches


def _is_run_recipe(path: Path) -> bool:
    """A user's recipe has the same format as a run's, so the files beside it decide."""
    run_files = ("progress.json", "checkpoint.pt", "scans.h5", "job.json", "run.lock")
    return any(path.with_name(name).exists() for name in run_files)


_is_results = _match_content(
    r"path,frame,status,label,confidence,entropy,quality,p_[^\n]*,message\s"
)
_is_duplicates = _match_content(r"a,b,kind,similarity,grain,frame_a,frame_b\s")
_is_progress = _match_content(r'\{\s*"format_version": ?\d+,\s*"stage":')
_is_scan_cache = _match_hdf5("fingerprint")

_FILE_RECOGNIZERS: dict[FileKind, Recognizer] = {
    "report": _match_content(r"%PDF-.*/Creator \(octviewer\)"),
    "fit": _match_content(r'format_version = \d+\s+pathology = "\w+"\s+seed = \d+\s+take = '),
    "sweep": _match_content(r"[^\n]*,mean,deviation,speckle_contrast,[^\n]*,mean_sd,"),
    "progress": _is_progress,
}
_OUTPUT_SETS: dict[Command, dict[str, Recognizer]] = {
    "analyze": {
        "results.csv": _is_results,
        "eyes.csv": _match_content(
            r"path,first_frame,frames,eye,status,label,[^\n]*,(message|segmented_fraction)\s"
        ),
        "maps.h5": _match_hdf5("format_version", r"\d+"),
    },
    "evaluate": {
        "metrics.json": _match_content(r'(?=.*"format_version":)(?=.*"octviewer":)\{'),
        "report.html": _match_content(r"(?i)\s*<!doctype html>.*<footer>\s*octviewer "),
        "predictions.csv": _match_content(r"data,model,row,path,frame,patient,source,scanner,"),
        "results.csv": _is_results,
    },
    "audit": {
        "duplicates.csv": _is_duplicates,
        "patients.csv": _match_content(r"patient,side,path\s"),
        "skipped.csv": _match_content(r"path,message\s"),
    },
    "simulate": {
        "labels.csv": _match_content(r"(\xef\xbb\xbf)?file,label,patient,source,scanner\s"),
        "truth.h5": _match_hdf5("attenuation_unit"),
    },
    "train": {
        "recipe.json": _is_run_recipe,
        "checkpoint.pt": lambda path: path.with_name("recipe.json").exists(),
        "progress.json": _is_progress,
        "scans.h5": _is_scan_cache,
        "duplicates.csv": _is_duplicates,
    },
    "ablate": {
        "ablation.csv": _match_content(r"split,variant,seeds,parameters,accuracy_mean,"),
        "trials.csv": _match_content(r"split,variant,seed,accuracy,balanced_accuracy,"),
        "progress.json": _is_progress,
        "scans-????????.h5": _is_scan_cache,
        "duplicates.csv": _is_duplicates,
    },
}
"""Each command's files, as glob patterns. The first is the index, which is published last."""


def prepare_directory(directory: Path) -> None:
    """Create `directory` and its parents, and raise OSError if it is not writable."""
    for ancestor in [*reversed(directory.parents), directory]:  # `parents=True` is recursive
        if not ancestor.is_dir():
            ancestor.mkdir(exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        error.filename = str(directory)
        raise


def prepare_empty_directory(directory: Path) -> None:
    """For an export whose file names are not fixed, so that an earlier one cannot be replaced."""
    prepare_directory(directory)
    if any(directory.iterdir()):
        raise InputError(f"{directory} is not empty: choose a new directory")


def check_output_file(path: Path, kind: FileKind, *, inputs: Iterable[Path] = ()) -> None:
    """Raise unless `path` is writable, and is new or an earlier output of this `kind`."""
    _check_replaceable(path, _FILE_RECOGNIZERS[kind], kind, list(inputs))
    prepare_directory(path.parent)


@contextmanager
def claim_output_directory(
    directory: Path, command: Command, *, inputs: Iterable[Path] = ()
) -> Iterator[None]:
    """Create and lock `directory`, and raise InputError if `command` could destroy data there.

    Files whose names the command does not write are ignored.
    """
    inputs = list(inputs)
    if command in ("train", "ablate"):  # The run would be read as one more class of the data set.
        for path in inputs:
            if directory.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{directory} is inside the data set {path}: choose another --out")
    prepare_directory(directory)
    with _lock_directory(directory):
        _check_no_other_output_set(directory, command)
        for pattern, is_own in _OUTPUT_SETS[command].items():
            for path in directory.glob(pattern):
                _check_replaceable(path, is_own, command, inputs)
            for path in directory.glob(f"{TEMPORARY_PREFIX}????????-{pattern}"):
                path.unlink()  # left by a killed process
        yield


@contextmanager
def stage_output_directory(
    directory: Path, command: Command, *, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Claim `directory`, and yield a staging directory that is published if the block succeeds.

    The previous set is removed before the new one is moved in, so even a process that is killed
    in between leaves files of one run only. `simulate` extends its set instead of replacing it.
    """
    names = list(_OUTPUT_SETS[command])
    staging = directory / _STAGING_NAME
    with claim_output_directory(directory, command, inputs=inputs):
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
        staging.mkdir()
        try:
            yield staging
            staged = sorted(
                staging.iterdir(), key=lambda path: (path.name == names[0], path.name not in names)
            )
            if command != "simulate":
                _move_all_or_none(directory, names, staging / ".previous")
            for path in staged:
                replace_file(path, directory / path.name)
        except OSError as error:
            if isinstance(error.filename, str) and Path(error.filename).parent == staging:
                error.filename = str(directory / Path(error.filename).name)
            elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = error.filename or str(directory)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an operating system lock, which ends with the process."""
    from filelock import FileLock, Timeout  # slow to import

    path = directory / _LOCK_NAME
    try:
        lock = FileLock(path).acquire(timeout=LOCK_TIMEOUT_S)
    except Timeout as error:
        raise InputError(f"another process is writing to {directory}") from error
    with lock:
        try:
            yield
        finally:
            # filelock discards a lock on an unlinked file, and on Windows deletes the file itself.
            with suppress(OSError):
                path.unlink()


def _check_replaceable(path: Path, is_own: Recognizer, kind: str, inputs: Collection[Path]) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a directory, and the {kind} output must be a file")
    if not os.path.lexists(path):
        return
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is an input and would be overwritten: choose another --out")
    if not path.is_file() or (path.stat().st_size and not is_own(path)):
        raise InputError(
            f"{path} exists and is not octviewer's {kind} output: move it, or choose another --out"
        )


def _check_no_other_output_set(directory: Path, command: Command) -> None:
    """Two commands that write a file of the same name cannot share a directory."""
    own_patterns = _OUTPUT_SETS[command].keys()
    for other, recognizers in _OUTPUT_SETS.items():
        if own_patterns.isdisjoint(recognizers):
            continue
        for pattern in recognizers.keys() - own_patterns:
            for path in directory.glob(pattern):
                if path.is_file() and path.stat().st_size and recognizers[pattern](path):
                    raise InputError(
                        f"{directory} holds the output of `octviewer {other}`: choose another --out"
                    )


def _move_all_or_none(source: Path, names: Iterable[str], destination: Path) -> None:
    """Roll back if a file cannot be moved, as when a spreadsheet has it open on Windows."""
    destination.mkdir()
    with ExitStack() as rollback:
        for name in names:
            if (source / name).exists():
                replace_file(source / name, destination / name)
                rollback.callback(replace_file, destination / name, source / name)
        rollback.pop_all()
