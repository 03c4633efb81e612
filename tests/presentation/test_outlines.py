import numpy as np
import pytest

from octviewer.presentation.outlines import LESION_STYLES, draw_outlines, trace_outlines
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.result import BScanSegmentation


def create_rectangle(name):
    segmentation = BScanSegmentation.create_empty((60, 200))
    segmentation.boundaries.ilm[:] = 5
    segmentation.lesions[20:40, 30:170] = SegmentationClass[name]
    return segmentation


def test_trace_outlines_follows_pixel_edges():
    outlines = trace_outlines(create_rectangle("IRF"), ["IRF", "SRF"])
    assert np.nanmin(outlines["IRF"], axis=0) == pytest.approx([30, 20], abs=0.3)
    assert np.nanmax(outlines["IRF"], axis=0) == pytest.approx([170, 40], abs=0.3)
    assert not len(outlines["SRF"])


def test_trace_outlines_omits_masked_pixels():
    visible_pixels = np.ones((60, 200), bool)
    visible_pixels[:, 100:] = False
    outlines = trace_outlines(create_rectangle("IRF"), ["IRF", "ILM"], visible_pixels)
    assert [np.nanmax(points[:, 0]) < 100 for points in outlines.values()] == [True, True]


def test_draw_outlines_without_color_distinguishes_classes():
    dash_counts = set()
    for name in LESION_STYLES:
        rgb = np.zeros((60, 200, 3), np.uint8)
        draw_outlines(rgb, trace_outlines(create_rectangle(name), LESION_STYLES))
        dash_counts.add(np.count_nonzero(np.diff(rgb[20].max(axis=1) > 128)))
    assert len(dash_counts) == len(LESION_STYLES)
