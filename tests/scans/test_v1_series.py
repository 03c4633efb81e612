"""Annotations that release 0.3.0 stored for volumes whose B-scans it numbered differently."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from octviewer.classification.results import BScanId, BScanResult, Status, get_file_layout
from octviewer.scans.digests import compute_bscan_digest, compute_v1_key, read_digest
from octviewer.scans.discovery import open_volumes
from octviewer.scans.loading import open_volume
from octviewer.scans.pixels import build_bscan
from octviewer.storage.annotation_index import AnnotationIndex, AnnotationRow
from octviewer.storage.annotations import Caliper, Note, Review
from octviewer.storage.identity import VolumeIdentity
from tests.support.writers import (
    build_dataset,
    build_e2e_series,
    write_dicom,
    write_e2e,
    write_heyex_xml,
)

REVIEW = Review("MH", "NORMAL", "model", 1)
NOTE = Note("see again")
CIRCLE = (40 + 20 * np.exp(2j * np.pi * np.arange(90) / 90)).view(float).tolist()


def compute_key(images):
    """The format 1 key of a series of `images`, in which None is an unreadable B-scan."""
    digests = [b"" if i is None else compute_bscan_digest(build_bscan(i)) for i in images]
    return compute_v1_key(len(digests), digests.__getitem__)


def locate_calipers(volume, v1_key, v1_bscan_count):
    """Store a caliper on each former B-scan, and return its current index by its former one."""
    calipers = [Caliper(index, (index, 0), (9, 9)) for index in range(v1_bscan_count)]
    index = AnnotationIndex(AnnotationRow(v1_key, value, 1) for value in [REVIEW, NOTE, *calipers])
    annotations = index.get(VolumeIdentity.from_volume(volume))
    assert annotations.note == NOTE
    assert (annotations.review, annotations.outdated_review) == (None, REVIEW)
    return {caliper.start[0]: caliper.bscan_index for caliper in annotations.get_calipers()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["1", "2", "5", "6"], {0: 0, 1: 1, 2: 4, 3: 5}),
        (["fundus", "s1", "s2", "s3"], {1: 0, 2: 1, 3: 2}),
        (["s1", "s1_mask", "s2", "s4"], {0: 0, 2: 1, 3: 3}),
    ],
    ids=["gap", "fundus", "sampled-mask"],
)
def test_v1_annotations_of_stack_follow_their_image(tmp_path, source, names, expected):
    for name, image in zip(names, source.bscans, strict=True):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    volume = open_volume(tmp_path)
    assert locate_calipers(volume, compute_key(source.bscans), 4) == expected

    layout = get_file_layout([volume])
    results = [
        BScanResult(BScanId(tmp_path, index), Status.OK, layout=layout, digest=digest)
        for index in range(volume.bscan_count)
        for digest in [read_digest(volume.read_bscan, index)]
    ]
    assert VolumeIdentity.from_results(results) == VolumeIdentity.from_volume(volume)


def test_v1_annotations_of_stack_with_sampled_fundus_are_found(tmp_path, source):
    images = [*source.bscans[:3], np.zeros((99, 99), np.uint8)]
    for name, image in zip("abcz", images, strict=True):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    v1_key = compute_key([*images[:3], None])
    assert locate_calipers(open_volume(tmp_path), v1_key, 4) == {0: 0, 1: 1, 2: 2}


def write_mixed_heyex(directory, source):
    index = write_heyex_xml(directory, source)
    index.write_text(re.sub("(</?)End>", r"\1Center>", index.read_text(), count=2))
    return compute_key(source.bscans)


def write_mixed_e2e(directory, source):
    def write_series(name, scan_types):
        images = source.bscans.astype(np.uint16)
        chunks = build_e2e_series(1, 7, b"L", images, source.fundus, None, scan_types)
        return write_e2e(directory / name, list(chunks))

    write_series("mixed", [2, 1, 1, 1])
    return VolumeIdentity.from_volume(open_volume(write_series(".lines", [1] * 4))).v1_key


def write_mixed_dicom(directory, source):
    path = write_dicom(directory / "a", replace(source, fundus=None))
    scan = dcmread(path)
    scan.OphthalmicFrameLocationSequence = [
        build_dataset(ReferenceCoordinates=coordinates)
        for coordinates in [CIRCLE, *([y, 0.0, y, 90.0] for y in (1.0, 2.0, 3.0))]
    ]
    scan.save_as(path)
    return compute_key(source.bscans)


def write_mixed_dicom_files(directory, source):
    v1_key = write_mixed_dicom(directory, source)
    scan = dcmread(directory / "a")
    for index, location in enumerate(list(scan.OphthalmicFrameLocationSequence)):
        scan.set_pixel_data(source.bscans[index], "MONOCHROME2", 8)
        scan.InstanceNumber = index + 1
        scan.OphthalmicFrameLocationSequence = [location]
        scan.save_as(directory / "abcd"[index])
    return v1_key


@pytest.mark.parametrize(
    "write_scan", [write_mixed_heyex, write_mixed_e2e, write_mixed_dicom, write_mixed_dicom_files]
)
def test_v1_annotations_of_split_series_follow_their_bscan(tmp_path, source, write_scan):
    v1_key = write_scan(tmp_path, source)
    circle, lines = open_volumes(tmp_path)
    assert locate_calipers(circle, v1_key, 4) == {0: 0}
    assert locate_calipers(lines, v1_key, 4) == {1: 0, 2: 1, 3: 2}


def test_v1_key_of_false_color_image_covers_its_luminance(tmp_path, layered_bscans):
    rgb = cv2.applyColorMap(layered_bscans[2], cv2.COLORMAP_JET)[..., ::-1].copy()
    Image.fromarray(rgb).save(tmp_path / "a.png")
    volume = open_volume(tmp_path / "a.png")
    assert volume.read_bscan(0).color_mask is None
    expected = compute_key([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)])
    assert VolumeIdentity.from_volume(volume).v1_key == expected
