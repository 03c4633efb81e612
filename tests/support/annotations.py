"""Stored annotations and burned-in text for tests."""

import cv2
import numpy as np

from octviewer.scans.loading import open_volume
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.identity import VolumeIdentity


def save_annotations(path, *values, frame=0):
    """Saves `values` for the current content of the volume at `frame` of `path`."""
    store = AnnotationStore()
    index = store.load()
    identity = VolumeIdentity.from_volume(open_volume(path, frame))
    for value in values:
        store.apply(index.save(identity, value))


def draw_name(image, baseline, font_scale=0.9, intensity=255):
    """Returns a copy of `image` with a name drawn in, and the mask of the name's pixels."""
    coverage = np.zeros_like(image)
    thickness = round(2 * font_scale)
    cv2.putText(coverage, "DOE, Jane 1970", (120, baseline), 0, font_scale, 255, thickness)
    alpha = coverage / 255
    return np.rint(image * (1 - alpha) + intensity * alpha).astype(np.uint8), coverage > 127
