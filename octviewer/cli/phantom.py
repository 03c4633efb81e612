"""The phantom's commands: `simulate`, `compare`, `fit`, `sweep` and `parameters`."""

import json
import sys
from argparse import Namespace
from collections import deque
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from octviewer.analysis.sampling import sample_bscans
from octviewer.core.errors import InputError
from octviewer.core.output import check_output_file
from octviewer.core.resources import resolve_shipped
from octviewer.phantom.export import export_dataset
from octviewer.phantom.fitting import AcquisitionMetadata, iterate_fit
from octviewer.phantom.image_statistics import (
    compute_distances,
    compute_histogram,
    summarize_images,
    to_unit_range,
)
from octviewer.phantom.parameters import (
    PARAMETERS,
    Pathology,
    PhantomParameters,
    replace_parameters,
)
from octviewer.phantom.presets import format_preset, load_preset, save_preset
from octviewer.phantom.reference import format_reference_page
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eyes
from octviewer.phantom.sweeps import PAPER_GRID, expand_grid, iterate_sweep, write_sweep_csv
from octviewer.preprocessing.masking import extract_masked_image
from octviewer.scans.loading import open_volume


def run_simulate(options: Namespace) -> None:
    if options.as_is and (options.pathology or options.seed or options.count > 1):
        raise InputError(
            "--as-is writes one eye, without --pathology, --seed or --count: use --set"
        )
    eyes = [_load_parameters(options)] if options.as_is else _sample_eyes(options)
    bscan_count = len(eyes) * (1 + options.slices)
    steps = export_dataset(eyes, options.out, Path(options.preset).stem, options.slices)
    with closing(steps):
        deque(tqdm(steps, "Simulating", bscan_count, unit="B-scan", disable=None), maxlen=0)
    print(f"{len(eyes)} simulated, with truth.h5 and labels.csv: {options.out}")


def run_compare(options: Namespace) -> None:
    eyes = _sample_eyes(options)
    samples = sample_bscans(options.paths, len(eyes), keep_margins=options.keep_margins)
    real = summarize_images(image for image, *_ in samples)
    images = map(Renderer().render_image, tqdm(eyes, "Simulating", unit="B-scan", disable=None))
    simulated = summarize_images(map(to_unit_range, images))
    report = asdict(compute_distances(real.histogram, simulated.histogram))
    for name, summary in {"real": real, "simulated": simulated}.items():
        report[name] = {"scans": summary.count, **asdict(summary.mean)}
    print(json.dumps(report, indent=2))


def run_fit(options: Namespace) -> None:
    initial = _load_parameters(options)
    if options.pathology:
        initial = replace_parameters(initial, {"pathology": options.pathology})
    if options.path.is_dir():
        raise InputError(f"{options.path} is a directory: give one scan")
    inputs = [options.path, resolve_shipped("preset", options.preset)]
    check_output_file(options.out, "fit", inputs=inputs)
    volume = open_volume(options.path)
    index = volume.bscan_count // 2 if options.frame is None else options.frame
    if not 0 <= index < volume.bscan_count:
        raise InputError(f"--frame is {index}: the allowed range is 0 to {volume.bscan_count - 1}")
    bscan = volume.read_bscan(index)
    target = extract_masked_image(bscan)
    metadata = AcquisitionMetadata.from_bscan(volume, bscan)
    iterations = iterate_fit(initial, target, PARAMETERS.parse_assignments(options.set), metadata)
    fitted = list(tqdm(iterations, "Fitting", unit="iteration", disable=None))[-1].phantom
    save_preset(fitted, options.out)

    report: dict[str, object] = {"preset": options.preset, "pathology": initial.pathology}
    for name, parameters in {"before": initial, "after": fitted}.items():
        histogram = compute_histogram(to_unit_range(Renderer().render_image(parameters)))
        report[name] = asdict(compute_distances(compute_histogram(target), histogram))
    report["fitted"] = {
        key: value
        for key, parameter in PARAMETERS.items()
        if (value := parameter.get_value(fitted)) != parameter.get_value(initial)
    }
    print(json.dumps(report, indent=2))


def run_sweep(options: Namespace) -> None:
    eyes = _sample_eyes(options)
    grid = {
        key: values.split(",") for key, values in PARAMETERS.parse_assignments(options.vary).items()
    }
    points = expand_grid(grid or PAPER_GRID)
    check_output_file(options.out, "sweep", inputs=options.against or ())
    real = None
    if options.against:
        real = summarize_images(image for image, *_ in sample_bscans(options.against, len(eyes)))
    step_count = len(points) * (len(eyes) + 1)
    steps = tqdm(iterate_sweep(eyes, points), "Sweeping", step_count, disable=None)
    write_sweep_csv(options.out, list(filter(None, steps)), real)
    print(f"{len(points)} points of {len(eyes)} eyes each: {options.out}")


def run_parameters(options: Namespace) -> None:
    format_parameters = format_preset if options.toml else format_reference_page
    text = format_parameters(_load_parameters(options))
    sys.stdout.buffer.write(text.encode())  # UTF-8 in every locale, for µ and λ


def _load_parameters(options: Namespace) -> PhantomParameters:
    return replace_parameters(
        load_preset(options.preset), PARAMETERS.parse_assignments(options.set)
    )


def _sample_eyes(options: Namespace) -> list[PhantomParameters]:
    """Sample `--count` eyes of each pathology. Parameters given with `--set` are not randomized."""
    base = _load_parameters(options)
    names = [name for text in options.pathology or [] for name in text.split(",") if name]
    if "all" in map(str.casefold, names):
        names = list(Pathology)
    seed = base.seed if options.seed is None else PARAMETERS.find("seed").parse_value(options.seed)
    fixed = PARAMETERS.parse_assignments(options.set)
    pathologies = map(PARAMETERS.find("pathology").parse_value, names or [base.pathology])
    eyes: list[PhantomParameters] = []
    for pathology in dict.fromkeys(pathologies):
        parameters = replace_parameters(base, {"pathology": pathology})
        eyes += sample_eyes(parameters, options.count, seed, fixed)
    return eyes
