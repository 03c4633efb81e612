"""Measuring each volume of a directory while its B-scans' results stream past."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from octviewer.analysis.volume import collect_segmentations
from octviewer.classification.results import BScanId, BScanResult
from octviewer.core.parallel import parallel_map
from octviewer.measurement.measurements import measure_volume
from octviewer.measurement.summary import MeasurementSummary
from octviewer.segmentation.result import BScanSegmentation


class MeasuredVolume(NamedTuple):
    bscan_id: BScanId
    """Of its first B-scan."""
    summary: MeasurementSummary
    segmentations: list[BScanSegmentation]


def insert_measurements(
    results: Generator[BScanResult], *, keep_segmentations: bool
) -> Generator[BScanResult | MeasuredVolume]:
    """Yield `results`, and a `MeasuredVolume` after those of each volume that was segmented.

    `results` come from `analyze_files` with `keep_segmentation`. All items can be pickled.
    """
    process = partial(_process_item, keep_segmentations=keep_segmentations)
    with closing(results):
        yield from parallel_map(process, _insert_groups(results), max_workers=4)


def _insert_groups(results: Iterator[BScanResult]) -> Iterator[BScanResult | list[BScanResult]]:
    """A group holds no maps, which would take gigabytes for a dense volume."""
    group = []
    for result in results:
        yield replace(result, volume=None, segmentation=None)
        group.append(replace(result, maps={}))
        if result.bscan_index == result.volume_info.bscan_count - 1:
            if any(item.segmentation for item in group):
                yield group
            group = []


def _process_item(
    item: BScanResult | list[BScanResult], *, keep_segmentations: bool
) -> BScanResult | MeasuredVolume:
    if isinstance(item, BScanResult):
        return item
    volume = next(result.volume for result in item if result.volume)
    segmentations = collect_segmentations(item, volume)
    summary = measure_volume(volume, segmentations).to_summary()
    return MeasuredVolume(item[0].bscan_id, summary, segmentations if keep_segmentations else [])
