"""`octviewer segment`."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from octviewer.analysis.service import AnalysisService, create_service
from octviewer.analysis.volume import analyze_volume
from octviewer.core.errors import InputError
from octviewer.core.output import prepare_empty_directory
from octviewer.export.masks import export_masks
from octviewer.export.tables import escape_csv_formula, write_csv
from octviewer.scans.discovery import find_input_scans
from octviewer.scans.loading import open_scan

_INDEX_FILENAME = "masks.csv"
_COLUMNS = ["directory", "path", "first_frame", "frames", "message"]

log = logging.getLogger(__name__)


def run_segment(options: Namespace) -> None:
    service = create_service(options.model, options.segmentation_model, options.device)
    paths = find_input_scans(options.paths, stack=options.stack)
    prepare_empty_directory(options.out)
    rows: list[list[object]] = []
    for number, path in enumerate(tqdm(paths, "Segmenting", unit="file", disable=None), 1):
        rows += _export_scan(path, f"{number:04d}", service, options)
    write_csv(options.out / _INDEX_FILENAME, _COLUMNS, rows)
    count = sum(bool(directory) for directory, *_ in rows)
    if not count:
        raise InputError(f"no masks were written: see {options.out / _INDEX_FILENAME}")
    print(f"{count} volume{'' if count == 1 else 's'}: {options.out / _INDEX_FILENAME}")


def _export_scan(
    path: Path, prefix: str, service: AnalysisService, options: Namespace
) -> Iterator[list[object]]:
    """Yield a row of `_COLUMNS` for each volume, or for the error that prevents its export."""

    def report_error(error: InputError) -> str:
        log.warning("skipped %s: %s", path, error)
        return escape_csv_formula(str(error))

    path_cell = str(path.absolute())
    try:
        volumes = open_scan(path)
    except InputError as error:
        yield ["", path_cell, "", "", report_error(error)]
        return
    for index, volume in enumerate(volumes):
        name = f"{prefix}-{index}" if len(volumes) > 1 else prefix
        cells = path_cell, volume.first_frame, volume.bscan_count
        analysis = analyze_volume(volume, service)
        try:
            if not any(result.prediction for result in analysis.results):
                raise InputError(analysis.results[0].message)
            export_masks(
                analysis.volume, analysis.segmentations, options.out / name, options.format
            )
        except InputError as error:
            yield ["", *cells, report_error(error)]
        else:
            yield [name, *cells, ""]
