"""Errors of a segmenter against the phantom's ground truth and a scanner's results."""

import struct
from xml.etree import ElementTree

import numpy as np

from octviewer.measurement.measurements import SCAN_CENTER, measure_volume
from octviewer.phantom.renderer import Renderer
from octviewer.scans.loading import open_volume
from octviewer.segmentation.boundaries import BM, ILM, LayerBoundaries
from octviewer.segmentation.classical.segmenter import segment_bscan


def simulate_bscan(parameters):
    """Return a phantom image and its ground truth boundaries."""
    renderer = Renderer()
    layer_tops = renderer.render_ground_truth(parameters).boundaries
    ground_truth = LayerBoundaries({ILM: layer_tops["RNFL"], BM: layer_tops["choroid"]})
    return renderer.render_image(parameters), ground_truth


def trace_volume(volume):
    """Return the classical segmenter's boundaries for each B-scan."""
    return [segment_bscan(volume.read_bscan(i), volume) for i in range(volume.bscan_count)]


def compute_errors_um(actual, expected, axial_um):
    """Return a row for the ILM and one for BM. A boundary that is too deep has a positive error."""
    return np.array([actual[name] - expected[name] for name in (ILM, BM)]) * axial_um


def compute_etdrs_errors_um(directory, segment_volume=trace_volume):
    """Return our ETDRS means minus those in the HEYEX export in `directory`."""
    [index_path] = directory.glob("*.xml")
    volume = open_volume(index_path)
    actual = measure_volume(volume, segment_volume(volume), center_offset=SCAN_CENTER).etdrs_um
    zones = ElementTree.parse(index_path).iter("Zone")
    expected_mm = {zone.findtext("Name"): float(zone.findtext("AvgThickness")) for zone in zones}
    return {name: actual[name] - 1000 * mm for name, mm in expected_mm.items()}


def compute_vol_errors_px(path, segment_volume=trace_volume):
    """Return our ILM and BM minus those in a .vol file's first B-scan, where it has them."""
    volume = open_volume(path)
    content = path.read_bytes()
    fundus_width, fundus_height = struct.unpack_from("<2i", content, 48)
    offset = 2048 + fundus_width * fundus_height + 256
    expected = np.frombuffer(content, "<f4", 2 * volume.width, offset).reshape(2, -1)
    actual = segment_volume(volume)[0]
    return [
        (actual[name] - rows)[rows < volume.height]
        for name, rows in zip((ILM, BM), expected, strict=True)
    ]
