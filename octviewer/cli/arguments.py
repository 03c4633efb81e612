"""The commands and their options."""

import argparse
import os
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from octviewer import __version__
from octviewer.phantom.parameters import Pathology
from octviewer.physics.intensity_model import (
    AXIAL_UM_LIMITS,
    BSCAN_SPACING_UM_LIMITS,
    LATERAL_UM_LIMITS,
    RANGE_DB_LIMITS,
    DisplayTransform,
    IntensityModel,
)
from trainer.evaluation.plan import (
    FLAG_DESCRIPTIONS,
    SAMPLE_SIZE_RANGE,
    SEGMENTATION_SPLITS,
    EvaluationPlan,
    Experiment,
)


class _OneLineErrorParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. The handler is `run_<command>` in the module `octviewer.cli.<module>`."""
    if argv and argv[0] in _COMMANDS:
        name, *rest = argv
        module, add_options = _COMMANDS[name]
        parser = _OneLineErrorParser(f"octviewer {name}", description=add_options.__doc__)
        parser.set_defaults(command=name, module=module)
        add_options(parser)
        return parser.parse_intermixed_args(rest)
    listing = "".join(f"\n  {name:12}{add.__doc__}" for name, (_, add) in _COMMANDS.items())
    parser = _OneLineErrorParser(
        "octviewer",
        usage="octviewer [PATH...] [options]\n       octviewer COMMAND --help",
        description="Open retinal OCT scans in the window.",
        epilog=f"commands:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command="window", module="window")
    parser.add_argument(
        "paths", nargs="*", type=_parse_existing_path, metavar="PATH", help="files or directories"
    )
    parser.add_argument("--version", action="version", version=__version__)
    _add_stack_option(parser)
    _add_model_options(parser)
    return parser.parse_intermixed_args(argv)


def _add_analyze_options(parser: ArgumentParser) -> None:
    """Classify, segment and measure scans, and write tables and maps."""
    add = parser.add_argument
    _add_paths_argument(parser)
    add("--out", type=Path, required=True, metavar="DIR", help="where results.csv goes")
    add("--maps", choices=["heatmap", "segmentation", "all"], help="also write maps.h5")
    add(
        "--no-segmentation",
        action="store_true",
        help="only classify: faster, but without measurements, and fluid does not affect triage",
    )
    add("--no-cache", action="store_true", help="neither read nor store cached results")
    _add_stack_option(parser)
    _add_model_options(parser)
    add = parser.add_argument_group(
        "defaults for the physics maps, if the file has no value"
    ).add_argument
    add(
        "--scale",
        choices=[transform.value for transform in DisplayTransform],
        default=IntensityModel.transform,
        help="the images' display transform (default: %(default)s)",
    )
    add(
        "--range-db",
        type=_make_range_parser(*RANGE_DB_LIMITS),
        default=IntensityModel.range_db,
        metavar="DB",
        help="dynamic range of the log transform (default: %(default)g)",
    )
    add(
        "--axial-um",
        **_declare_spacing(AXIAL_UM_LIMITS),
        help="axial pixel spacing in µm; without it, attenuation is per pixel",
    )


def _add_info_options(parser: ArgumentParser) -> None:
    """Print the metadata of each volume, as JSON."""
    _add_path_argument(parser, "a file, or a directory")
    parser.add_argument("--identifiers", action="store_true", help="include the patient's details")
    _add_stack_option(parser)


def _add_measure_options(parser: ArgumentParser) -> None:
    """Print a volume's thickness, layers and fluid on the ETDRS grid, as JSON."""
    _add_path_argument(parser, "a file, or an export's directory")
    _add_stack_option(parser)
    parser.add_argument(
        "--volume", type=int, metavar="N", help="its index in `info`'s list (default: the largest)"
    )
    parser.add_argument(
        "--center",
        choices=["fovea", "scan"],
        default="fovea",
        help="where to center the ETDRS grid (default: fovea)",
    )
    _add_model_options(parser)
    add = parser.add_argument_group("scan geometry; spacings override the file's").add_argument
    add("--axial-um", **_declare_spacing(AXIAL_UM_LIMITS), help="axial pixel spacing")
    add("--lateral-um", **_declare_spacing(LATERAL_UM_LIMITS), help="lateral pixel spacing")
    add("--slice-um", **_declare_spacing(BSCAN_SPACING_UM_LIMITS), help="B-scan spacing")
    add(
        "--eye",
        type=str.upper,
        choices=["OD", "OS"],
        help="which eye to select, or the eye if the file has none",
    )
    add("--first", choices=["top", "bottom"], help="position of the first B-scan")


def _add_segment_options(parser: ArgumentParser) -> None:
    """Write each volume's layer and lesion masks, as PNG or NIfTI."""
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=_parse_existing_path,
        metavar="PATH",
        help="files, or directories to search",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    add("--format", choices=["png", "nifti"], default="png", help="(default: %(default)s)")
    _add_stack_option(parser)
    _add_model_options(parser)


def _add_report_options(parser: ArgumentParser) -> None:
    """Write a PDF with a page for each volume, most urgent first."""
    add = parser.add_argument
    _add_paths_argument(parser)
    add("--out", type=Path, required=True, metavar="FILE.pdf", help="the report")
    add("--dicom", type=Path, metavar="DIR", help="also write each volume's report for a PACS")
    add(
        "--anonymous",
        action="store_true",
        help="de-identify: omit names, ids, dates, files and notes",
    )
    _add_stack_option(parser)
    _add_model_options(parser)


def _add_train_options(parser: ArgumentParser) -> None:
    """Train a model, and write its bundle to RUN/model."""
    _add_data_option(parser)
    add = parser.add_argument
    add(
        "--recipe",
        required=True,
        metavar="NAME_OR_FILE",
        help="physiospeck, psf, physiospeck-paper, psf-paper, baseline, fine-tune, segmentation,"
        " segmentation-fine-tune, or a TOML file",
    )
    add("--out", type=Path, required=True, metavar="RUN", help="the run's directory")
    _add_set_option(parser)
    add("--resume", action="store_true", help="continue the run from its last finished epoch")


def _add_evaluate_options(parser: ArgumentParser) -> None:
    """Score models on labelled scans: on their test split, if they have one."""
    _add_data_option(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    _add_device_option(parser)
    defaults = EvaluationPlan(data="", models=())
    names = [experiment.value for experiment in Experiment]
    add = parser.add_argument
    add(
        "--model",
        action="append",
        metavar="NAME_OR_PATH",
        help="a shipped model or a bundle; repeat it to compare others with the first",
    )
    add(
        "--against",
        type=_parse_existing_path,
        metavar="DIR_OR_CSV",
        help="an external data set, to measure the generalization gap",
    )
    add(
        "--experiments",
        action="extend",
        nargs="+",
        choices=[*names, "none"],
        metavar="NAME",
        help=f"only these of {', '.join(names)}; or none (default: all)",
    )
    add(
        "--skip",
        action="extend",
        nargs="+",
        choices=names,
        default=[],
        metavar="NAME",
        help="experiments to leave out",
    )
    add(
        "--sample",
        type=_make_range_parser(*SAMPLE_SIZE_RANGE, int),
        default=defaults.sample,
        metavar="N",
        help="scans for robustness, heatmaps and auxiliary outputs (default: %(default)s)",
    )
    add(
        "--seed",
        type=_make_range_parser(0, 2**31 - 1, int),
        default=defaults.seed,
        metavar="S",
        help="of the sample, the resampling and the noise (default: %(default)s)",
    )
    for name, text in FLAG_DESCRIPTIONS.items():
        add(f"--{name.replace('_', '-')}", action="store_true", help=text)
    add("--progress", action="store_true", help="keep DIR/progress.json up to date")
    add = parser.add_argument_group("for segmentation models").add_argument
    add(
        "--split",
        choices=SEGMENTATION_SPLITS,
        help="validation is the patients that the first model's training held out",
    )
    add(
        "--axial-um",
        **_declare_spacing(AXIAL_UM_LIMITS),
        help="axial pixel spacing of the mask set, for boundary errors in µm",
    )


def _add_audit_options(parser: ArgumentParser) -> None:
    """Find the scans and patients that two directories share."""
    add = parser.add_argument
    add("a", type=Path, metavar="DIR_A", help="a directory of scans, or a table of labels")
    add("b", type=Path, metavar="DIR_B", help="another, or the same to search it for duplicates")
    add("--out", type=Path, required=True, metavar="DIR", help="where duplicates.csv goes")


def _add_ablate_options(parser: ArgumentParser) -> None:
    """Train every variant of a study, and tabulate the results."""
    add = parser.add_argument
    add(
        "--study",
        required=True,
        metavar="NAME_OR_FILE",
        help="build-up, leave-one-branch-out, drop-one-loss, cross-entropy, auxiliary-weights,"
        " psf-variants, baselines, leave-one-branch-out-small, or a TOML file",
    )
    add("--data", type=Path, required=True, metavar="DIR_OR_CSV", help="as for octviewer train")
    add("--out", type=Path, required=True, metavar="DIR", help="a study found here is resumed")
    add("--recipe", metavar="NAME_OR_FILE", help="instead of the study's own")
    _add_set_option(parser)
    add("--seeds", type=int, metavar="N", help="trials of each variant (default: the study's)")
    add("--training-share", type=float, metavar="F", help="train on this stratified fraction")
    add("--only", action="append", default=[], metavar="VARIANT", help="train just these variants")
    add("--bundles", action="store_true", help="also export each trial's model, for evaluate")


def _add_simulate_options(parser: ArgumentParser) -> None:
    """Write simulated eyes as PNG, with truth.h5 and labels.csv."""
    _add_sampling_options(parser, default_count=1)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="an existing data set is extended")
    add(
        "--slices",
        type=_make_range_parser(2, 512, int),
        default=0,
        metavar="N",
        help="also write each eye's whole volume, as a TIFF of N pages",
    )
    add("--as-is", action="store_true", help="write the preset's own eye instead of random ones")


def _add_compare_options(parser: ArgumentParser) -> None:
    """Print the statistics of real and simulated scans, and the distances between them."""
    add = parser.add_argument
    _add_paths_argument(parser, "real scans, sampled to match")
    add("--keep-margins", action="store_true", help="count their white margins and icons too")
    _add_sampling_options(parser, default_count=25)


def _add_fit_options(parser: ArgumentParser) -> None:
    """Fit the phantom's pose, optics and display to a scan, and save them as a preset."""
    add = parser.add_argument
    _add_path_argument(parser, "the scan")
    add("--out", type=Path, required=True, metavar="FILE.toml", help="the fitted preset")
    add("--frame", type=int, metavar="N", help="of a volume, from 0 (default: the middle one)")
    add("--pathology", metavar="LABEL", help="what the scan shows (default: the preset's)")
    _add_phantom_options(parser)


def _add_sweep_options(parser: ArgumentParser) -> None:
    """Tabulate the simulated images' statistics over a grid of parameters."""
    add = parser.add_argument
    add(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B,...",
        help="an axis of the grid (default: the paper's speckle and SNR values)",
    )
    add("--out", type=Path, required=True, metavar="FILE.csv", help="a row for each point")
    add(
        "--against",
        nargs="+",
        type=_parse_existing_path,
        metavar="PATH",
        help="add distances to real scans",
    )
    _add_sampling_options(parser, default_count=10)


def _add_parameters_options(parser: ArgumentParser) -> None:
    """List the phantom's parameters, with their values, ranges and meanings."""
    parser.add_argument("--toml", action="store_true", help="print them as a preset file")
    _add_phantom_options(parser)


_COMMANDS = {
    "analyze": ("analyze", _add_analyze_options),
    "info": ("info", _add_info_options),
    "measure": ("measure", _add_measure_options),
    "segment": ("segment", _add_segment_options),
    "report": ("report", _add_report_options),
    "train": ("trainer", _add_train_options),
    "evaluate": ("trainer", _add_evaluate_options),
    "audit": ("trainer", _add_audit_options),
    "ablate": ("trainer", _add_ablate_options),
    "simulate": ("phantom", _add_simulate_options),
    "compare": ("phantom", _add_compare_options),
    "fit": ("phantom", _add_fit_options),
    "sweep": ("phantom", _add_sweep_options),
    "parameters": ("phantom", _add_parameters_options),
}
"""For each command, its module and the function whose docstring and options make its help."""


def _add_phantom_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--preset",
        default="spectralis",
        metavar="NAME_OR_FILE",
        help="spectralis (default), cirrus, optovue, paper, calibration, or a TOML file",
    )
    _add_set_option(parser, "fix a parameter; `octviewer parameters` lists them")


def _add_sampling_options(parser: ArgumentParser, default_count: int) -> None:
    add = parser.add_argument
    add(
        "--pathology",
        action="extend",
        nargs="+",
        metavar="LABEL",
        help=f"one or more of {', '.join(Pathology)}, or all (default: the preset's)",
    )
    add(
        "--count",
        type=_make_range_parser(1, 100_000, int),
        default=default_count,
        metavar="N",
        help="eyes of each pathology (default: %(default)s)",
    )
    add("--seed", metavar="S", help="the same seed gives the same eyes (default: the preset's)")
    _add_phantom_options(parser)


def _add_path_argument(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("path", type=_parse_existing_path, metavar="PATH", help=help)


def _add_paths_argument(
    parser: ArgumentParser, help: str = "files, or directories to search"
) -> None:
    parser.add_argument("paths", nargs="+", type=_parse_existing_path, metavar="PATH", help=help)


def _add_set_option(parser: ArgumentParser, help: str = "change a recipe setting") -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=help)


def _add_stack_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--stack", action="store_true", help="read each directory of B-scans as a volume"
    )


def _add_data_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=_parse_existing_path,
        required=True,
        metavar="DIR_OR_CSV",
        help="a directory for each label, a table with the columns file and label, or mask sets",
    )


def _add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model", metavar="NAME_OR_PATH", help="a shipped model or a bundle (default: physiospeck)"
    )
    add(
        "--segmentation-model",
        metavar="NAME_OR_PATH",
        help="a segmentation bundle (default: the shipped one)",
    )
    _add_device_option(parser)


def _add_device_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        metavar="D",
        help="auto (default), cpu, cuda, cuda:N, mps, directml or coreml",
    )


def _declare_spacing(limits_um: tuple[float, float]) -> dict[str, Any]:
    return {"type": _make_range_parser(*limits_um), "metavar": "UM"}


def _parse_existing_path(text: str) -> Path:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"no such file or directory: {text}")
    return Path(text)


def _make_range_parser(
    minimum: float, maximum: float, number_type: type = float
) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        if minimum <= (value := number_type(text)) <= maximum:
            return value
        raise argparse.ArgumentTypeError(f"{text} is not between {minimum:.10g} and {maximum:.10g}")

    parse_number.__name__ = number_type.__name__  # argparse prints it for a malformed value
    return parse_number
