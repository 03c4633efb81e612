"""`octviewer analyze`."""

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from octviewer.analysis.directory import MeasuredVolume, insert_measurements
from octviewer.analysis.service import create_service
from octviewer.classification.aggregation import aggregate_predictions
from octviewer.classification.results import BScanResult, group_by_volume
from octviewer.core.errors import InputError
from octviewer.export.analysis_directory import RESULTS_FILE, write_analysis
from octviewer.physics.intensity_model import DisplayTransform, IntensityModel
from octviewer.scans.discovery import find_input_scans

_Item = BScanResult | MeasuredVolume


def run_analyze(options: Namespace) -> None:
    saves_masks = options.maps in ("segmentation", "all")
    if saves_masks and options.no_segmentation:
        raise InputError(f"--maps {options.maps} needs the segmentation: omit --no-segmentation")
    intensity_model = None
    if options.maps == "all":
        transform = DisplayTransform(options.scale)
        intensity_model = IntensityModel(transform, options.range_db, options.axial_um)
    device = options.device
    is_distributed = "TORCHELASTIC_RUN_ID" in os.environ
    if is_distributed:
        from octviewer.analysis.distributed import gather_results, get_rank_device

        device = get_rank_device(device)
    service = create_service(
        options.model, options.segmentation_model, device, use_cache=not options.no_cache
    )

    def analyze(paths: list[Path]) -> Generator[_Item]:
        results = service.analyze_files(
            paths,
            heatmaps=options.maps in ("heatmap", "all"),
            intensity_model=intensity_model,
            segment=not options.no_segmentation,
            keep_segmentation=not options.no_segmentation,
        )
        if options.no_segmentation:
            return results
        return insert_measurements(results, keep_segmentations=saves_masks)

    if is_distributed and os.environ["RANK"] != "0":
        list(gather_results(analyze, []))
        return
    paths = find_input_scans(options.paths, stack=options.stack)
    with closing(gather_results(analyze, paths) if is_distributed else analyze(paths)) as stream:
        tracked = _track_progress(stream, paths) if sys.stderr.isatty() else stream
        results = write_analysis(
            options.out,
            tracked,
            service.labels,
            inputs=paths,
            save_maps=bool(options.maps),
            intensity_model=intensity_model,
        )
    statuses = Counter(result.status for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    classifier = service.classifier
    source = f"on {classifier.engine.device_name}" if classifier.is_loaded else "from the cache"
    print(f"{summary} {source}: {options.out / RESULTS_FILE}")
    if labels := Counter(result.prediction.label for result in results if result.prediction):
        counts = (f"{labels[name]} {name}" for name in service.labels.urgency if name in labels)
        print(f"B-scans by prediction: {', '.join(counts)}")
    volumes = (aggregate_predictions(group, service.labels) for group in group_by_volume(results))
    if fluid_count := sum(bool(volume.fluid) for volume in volumes):
        print(f"Volumes with clear fluid: {fluid_count} (see eyes.csv)")


def _track_progress(items: Generator[_Item], paths: list[Path]) -> Iterator[_Item]:
    from tqdm import tqdm

    with tqdm(desc="Analyzing", total=len(paths), unit="file") as bar:
        for item in items:
            bar.update(isinstance(item, BScanResult) and item.bscan_id.frame == 0)
            yield item
