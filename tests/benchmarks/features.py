"""Each feature at a typical size and at ten times that: `python -m tests.benchmarks.features`.

The inputs are random simulated eyes. Each measurement is the CPU time and memory growth of a
separate process. Name rows, or parts of their names, to run only those.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import cv2
import h5py
import numpy as np
import tifffile
from PIL import Image
from pydicom import dcmread, uid

from octviewer.analysis.physics_maps import PhysicsMaps
from octviewer.cli.main import main
from octviewer.phantom import volumes
from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.phantom.sampling import sample_eye
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.discovery import find_scans
from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.segmenter import Segmenter
from tests.support.writers import (
    SyntheticVolume,
    build_e2e_series,
    encode_jpeg_2000,
    replace_dicom_frames,
    write_dicom,
    write_e2e,
    write_heyex_xml,
    write_topcon,
    write_vol,
)

BSCAN_COUNT = 49
SHAPES = {1: {"rows": 496, "columns": 512}, 10: {"rows": 1240, "columns": 2048, "axial_um": 1.55}}


@cache
def get_eye():
    return sample_eye(replace_parameters(load_preset(), {"pathology": "DME"}), options.seed)


@cache
def get_base_volume():
    images = np.stack(
        list(map(Renderer().render_image, volumes.get_volume_bscans(get_eye(), BSCAN_COUNT)))
    )
    return SyntheticVolume(
        images, volumes.render_fundus(get_eye(), 64), lateral_um=get_eye().scan.lateral_um
    )


def create_volume(scale):
    return replace(get_base_volume(), bscans=get_base_volume().bscans.repeat(scale, axis=0))


@cache
def render_bscan(scale):
    return Renderer().render_image(replace_parameters(get_eye(), SHAPES[scale]))


def write_jpegs(directory, images):
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.jpg", quality=90)
    return directory


def write_jpeg_2000_dicom(directory, volume):
    streams = [*map(encode_jpeg_2000, volume.bscans[:2])] * len(volume.bscans)
    path = write_dicom(directory / "scan", volume)
    replace_dicom_frames(
        path, uid.JPEG2000Lossless, streams[::2], fragments_per_frame=4, has_bot=False
    )


def write_dicom_series(directory, volume):
    scan = dcmread(write_dicom(directory / "0", volume))
    for index, group in enumerate(list(scan.PerFrameFunctionalGroupsSequence)):
        scan.InstanceNumber, scan.SOPInstanceUID, scan.NumberOfFrames = index, f"1.{index}", 1
        scan.PerFrameFunctionalGroupsSequence = [group]
        scan.PixelData = volume.bscans[index].tobytes()
        scan.save_as(directory / str(index))


def write_gzip_hdf5(directory, volume):
    with h5py.File(directory / "scan", "w") as file:
        file.create_dataset("volume", data=volume.bscans, compression=1)


def write_zeiss(directory, volume):
    cube = np.pad(volume.bscans, ((0, 0), (0, 1024 - 496), (0, 0)))
    cube.tofile(directory / f"Macular Cube 512x{len(cube)}.img")


def write_single_e2e(directory, volume):
    write_e2e(
        directory / "scan",
        [*build_e2e_series(1, 1, b"R", volume.bscans * np.uint16(250), volume.fundus)],
    )


WRITERS = {
    "JPEG directory": lambda directory, volume: write_jpegs(directory, volume.bscans),
    "TIFF": lambda directory, volume: tifffile.imwrite(directory / "scan", volume.bscans),
    "HEYEX XML": write_heyex_xml,
    ".vol": lambda directory, volume: write_vol(directory / "scan", volume),
    "DICOM": lambda directory, volume: write_dicom(directory / "scan", volume),
    "DICOM, JPEG 2000": write_jpeg_2000_dicom,
    "DICOM, a file per B-scan": write_dicom_series,
    ".img": write_zeiss,
    "HDF5, gzip": write_gzip_hdf5,
    ".npy": lambda directory, volume: np.save(directory / "scan", volume.bscans),
    ".e2e": write_single_e2e,
    ".fds": lambda directory, volume: write_topcon(directory / "scan", b"FDS", volume.bscans),
}


def prepare_reader(write, directory, scale):
    """Discover and open a volume, then read each of its last B-scans as the window does."""
    write(directory, create_volume(scale))

    def run_steps():
        [path] = find_scans([directory], stacks=True)
        count = open_volume(path).bscan_count
        yield "open", 1
        for index in range(count - BSCAN_COUNT, count):
            open_volume(path).read_bscan(index)
        yield "a B-scan", BSCAN_COUNT

    return run_steps


def prepare_maps(_, scale):
    bscan = build_bscan(render_bscan(scale))
    segmenter = Segmenter(load_segmentation_bundle(), "cpu").load()

    def run_steps():
        crop = find_crop_region(bscan.values)
        [segmentation] = segmenter.segment([(bscan.values, crop)])
        assert np.isfinite(segmentation.boundaries.ilm).any()
        yield "segmentation", 1
        for kind in ("attenuation", "speckle"):
            getattr(PhysicsMaps(bscan, crop, IntensityModel(), segmentation), kind)
            yield kind, 1

    return run_steps


def prepare_command(build_arguments, directory, scale):
    arguments = [str(argument) for argument in build_arguments(directory, scale)]

    def run_steps():
        os.chdir(directory)
        os.environ.update(
            XDG_CACHE_HOME=str(directory / ".cache"), XDG_DATA_HOME=str(directory / ".data")
        )
        with redirect_stdout(None):
            assert main(arguments) == 0
        yield "", 1

    return run_steps


COMMANDS = {
    f"measure, {BSCAN_COUNT} B-scans": lambda directory, scale: [
        *("measure", write_dicom(directory / "scan", create_volume(scale)))
    ],
    f"report, an eye of {BSCAN_COUNT} B-scans": lambda directory, scale: [
        *("report", write_dicom(directory / "scan", create_volume(scale)), "--out=a.pdf")
    ],
    "report, a worklist of 20": lambda directory, scale: [
        *(
            "report",
            write_jpegs(directory, map(np.roll, create_volume(10).bscans, range(20 * scale))),
        ),
        "--out=a.pdf",
    ],
    "simulate, 10 eyes": lambda _, scale: [
        *("simulate", "--pathology=CNV", "--count", 10 * scale, "--seed", options.seed, "--out=a")
    ],
    "fit, a B-scan": lambda directory, scale: [
        *("fit", write_jpegs(directory, [render_bscan(scale)]) / "0.jpg", "--out=a.toml")
    ],
}
ROWS = {
    **{
        f"{name}, {BSCAN_COUNT} B-scans": partial(prepare_reader, write)
        for name, write in WRITERS.items()
    },
    "maps of 496×512": prepare_maps,
    **{name: partial(prepare_command, arguments) for name, arguments in COMMANDS.items()},
}


def time_steps(run_steps, results):
    def get_peak_mb():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    measurements, before_mb, start = {}, get_peak_mb(), time.process_time()
    for step, count in run_steps():
        measurements[step] = 1000 * (time.process_time() - start) / count, get_peak_mb() - before_mb
        start = time.process_time()
    results.put(measurements)


def run_benchmark(prepare, scale):
    forking = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory:
        run_steps, results = prepare(Path(directory), scale), forking.SimpleQueue()
        (process := forking.Process(target=time_steps, args=(run_steps, results))).start()
        process.join()
    assert process.exitcode == 0
    return results.get()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""], metavar="ROW")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    cv2.setNumThreads(1)  # its threads would not survive the fork
    print(f"{'':44}{'typical':>12}{'ten times':>12}{'ratio':>7}{'memory':>10}")
    for name, prepare in ROWS.items():
        if any(part in name for part in options.rows):
            base, large = run_benchmark(prepare, 1), run_benchmark(prepare, 10)
            for step, (large_ms, mb) in large.items():
                title, ms = f"{name}: {step}".removesuffix(": "), base[step][0]
                row = f"{ms:9.1f} ms{large_ms:9.1f} ms{large_ms / ms:7.1f}{mb:7.0f} MB"
                print(f"{title:44}{row}", flush=True)
