"""Random navigation and screen invariants, for the endurance test and benchmark."""

import numpy as np

from octviewer.classification.bundle import list_shipped_classifiers, load_classifier_bundle
from octviewer.gui.widgets.text import escape_tooltip
from octviewer.presentation.overlays import OverlayKind
from octviewer.scans.loading import read_frame


def perform_random_action(window, directories, rng, switch_probability):
    """`switch_probability` applies to opening a directory, and again to changing the model."""
    review = window.review
    worklist = review.worklist
    draw = rng.random() / switch_probability
    if draw < 1:
        window.open_paths([rng.choice(directories)])
    elif draw < 2:
        model_name = rng.choice(list(list_shipped_classifiers()))
        window.session.load_model(load_classifier_bundle(model_name))
    elif draw < 6:
        review.viewer.overlays.kind.set_value(rng.choice(list(OverlayKind)[:4]))
    elif worklist.get_adjacent_item(1) is None or draw < 8:
        worklist.select_item(rng.choice(worklist.model.items or [None]))
    else:
        rng.choice([review.scrub, worklist.move_selection])(1)


def is_settled(window):
    review = window.review
    scene = review.scene
    return bool(
        scene
        and review.displayed_item is review.worklist.current_item
        and scene.result.bundle in (window.session.bundle, None)
        and scene.settings.kind == review.viewer.overlays.settings.kind
    )


def assert_screen_consistent(window):
    """Assert that the title, the image and the overlay all belong to one B-scan."""
    viewer = window.review.viewer
    pane = viewer.canvas.main_pane
    scene = window.review.scene
    if scene is None or scene.image is None:
        assert pane.overlay.image is None
        return
    bscan_id = scene.result.bscan_id
    assert viewer.name.text() == window.session.worklist.find_item(bscan_id).format_title()
    assert viewer.name.toolTip() == escape_tooltip(str(bscan_id.path))
    assert np.array_equal(pane.bscan.image, read_frame(*bscan_id).to_uint8())
    assert np.array_equal(pane.overlay.image, scene.color_indices)
