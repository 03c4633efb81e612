"""Reader for a directory of images as one volume."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from octviewer.scans.digests import build_v1_series
from octviewer.scans.directories import has_image_extension
from octviewer.scans.errors import ScanError
from octviewer.scans.header_fields import get_unique_value
from octviewer.scans.listing import DirectoryListing
from octviewer.scans.pixels import check_frame_count
from octviewer.scans.readers.images import open_member_image, read_member_image
from octviewer.scans.signatures import IMAGE_FORMATS, Format
from octviewer.scans.volume import BScan, FundusImage, ScanPattern, Volume

_FUNDUS_NAME = re.compile(r"locali[sz]er|fundus|en.?face|(?<![a-z])(c?slo|lslo|ir)(?![a-z])", re.I)
_MASK_NAME = re.compile(r"mask|label|(?<![a-z])(seg|gt)(?![a-z])", re.I)
_LAST_NUMBER = re.compile(r"(?P<prefix>.*?)(?P<number>\d+)(?P<suffix>\D*)")


def list_stack_images(listing: DirectoryListing) -> list[Path]:
    """Return the single-page images in `listing`, if there are several."""
    paths = [
        path
        for path in listing.files
        if has_image_extension(path.name) or listing.formats.get(path) in IMAGE_FORMATS
        if not _is_multi_page(path, listing)
    ]
    return paths if len(paths) > 1 else []


def open_stack(directory: Path, paths: list[Path]) -> Volume:
    """Combine `paths`, except for a fundus image and masks.

    A B-scan raises ScanError if its file is corrupt, has an unusual size, or is absent from the
    numbering of the file names.
    """
    check_frame_count(len(paths))
    members = {}
    for path in paths:
        with suppress(ScanError):
            members[path] = open_member_image(path)
    if not members:
        raise ScanError(f"none of the directory's {len(paths)} images can be read")
    mask_paths = _match_names(paths, _MASK_NAME)
    fundus_paths = _match_names(paths, _FUNDUS_NAME)
    excluded = {*mask_paths, *fundus_paths}
    shapes = {path: (member.height, member.width) for path, member in members.items()}
    counts = Counter(shapes[path] for path in shapes if path not in excluded)
    counts = counts or Counter(shapes.values())
    height, width = shape = max(counts, key=lambda shape: (counts[shape], shape[0] != shape[1]))
    fundus_paths = fundus_paths or _find_fundus_by_shape(shapes, shape, excluded)
    excluded = {*mask_paths, *fundus_paths}
    v1_slots: list[Path | int] = list(paths)
    [(v1_shape, _)] = Counter(shapes.values()).most_common(1)
    paths = [path for path in paths if path not in excluded] or paths

    slots: list[Path | int] = list(paths)
    notes = [f"images that are not B-scans were excluded: {len(excluded)}"] if excluded else []
    pattern = None
    if (sequence_count := _count_sequences(paths)) > 1:
        notes.append(
            f"the file names form {sequence_count} numbered sequences: "
            "move each volume to its own directory"
        )
        pattern = ScanPattern.LINES
    elif numbers := _find_numbering(paths):
        expected, by_number = numbers
        if missing_count := len(expected) - len(paths):
            notes.append(f"the file numbering lacks {missing_count} of {len(expected)} B-scans")
        if missing_count > len(paths):  # a selection of B-scans, rather than a volume
            pattern = ScanPattern.LINES
        else:
            slots = [by_number.get(number, number) for number in expected]
    check_frame_count(len(slots))

    def read_fundus() -> FundusImage:
        return FundusImage(read_member_image(fundus_paths[0]).to_uint8(), None)

    headers = [members[path] for path in paths if path in members]
    return Volume(
        directory,
        Format.STACK,
        len(slots),
        width,
        height,
        lambda index: _read_slot(slots[index], shape),
        axial_um=get_unique_value(header.axial_um for header in headers),
        lateral_um=get_unique_value(header.lateral_um for header in headers),
        pattern=pattern,
        notes=tuple(notes),
        read_fundus=read_fundus if fundus_paths else None,
        bscan_paths=tuple(directory if isinstance(slot, int) else slot for slot in slots),
        v1_series=build_v1_series(v1_slots, slots, lambda slot: _read_slot(slot, v1_shape)),
    )


def _read_slot(slot: Path | int, shape: tuple[int, int]) -> BScan:
    """`slot` is an image's path, or the number of a missing image."""
    if isinstance(slot, int):
        raise ScanError(f"the image numbered {slot} is missing")
    return read_member_image(slot, shape)


def _match_names(paths: list[Path], pattern: re.Pattern[str]) -> list[Path]:
    """Return the paths that match `pattern`, unless most do: then it is part of every name."""
    matches = [path for path in paths if pattern.search(path.stem)]
    return matches if 2 * len(matches) <= len(paths) else []


def _find_fundus_by_shape(
    shapes: dict[Path, tuple[int, int]], bscan_shape: tuple[int, int], excluded: set[Path]
) -> list[Path]:
    """Of the images with another shape, return those outside the numbering, else a square one."""
    templates = {path: re.sub(r"\d+", "#", path.name) for path in shapes if path not in excluded}
    others = [path for path in templates if shapes[path] != bscan_shape]
    bscan_templates = {templates[path] for path in templates if shapes[path] == bscan_shape}
    unnumbered = [path for path in others if templates[path] not in bscan_templates]
    if unnumbered and len(bscan_templates) == 1:
        return unnumbered
    return [path for path in others if shapes[path][0] == shapes[path][1]][:1]


def _count_sequences(paths: list[Path]) -> int:
    """Return how often the numbering restarts under another name, as in OD_1… and OS_1…."""
    numbers_by_name = defaultdict(list)
    for path in paths:
        if not (match := _LAST_NUMBER.fullmatch(path.stem)):
            return 1
        numbers_by_name[match["prefix"], match["suffix"]].append(int(match["number"]))
    sequences = numbers_by_name.values()
    has_common_start = len({min(numbers) for numbers in sequences}) == 1
    return len(sequences) if has_common_start and min(map(len, sequences)) >= 3 else 1


def _find_numbering(paths: list[Path]) -> tuple[range, dict[int, Path]] | None:
    """Return the complete sequence of file numbers and the path of each one that exists.

    The number follows the names' common prefix. None if the numbers have no regular step.
    """
    names = [path.name.lower() for path in paths]
    prefix = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    matches = [re.match(r"\d{1,9}", path.name[len(prefix) :]) for path in paths]
    by_number = {int(match[0]): path for match, path in zip(matches, paths, strict=True) if match}
    if len(by_number) < max(len(paths), 3):
        return None
    steps = [second - first for first, second in pairwise(sorted(by_number))]
    step = min(steps)
    if 2 * steps.count(step) < len(steps) or any(other % step for other in steps):
        return None
    return range(min(by_number), max(by_number) + 1, step), by_number


def _is_multi_page(path: Path, listing: DirectoryListing) -> bool:
    if path.suffix.lower() in (".tif", ".tiff") or listing.formats.get(path) == Format.TIFF:
        with suppress(ScanError):
            return open_member_image(path).bscan_count > 1
    return False
