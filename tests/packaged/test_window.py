"""Black-box tests of the frozen window, by screenshots."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import cv2
import numpy as np
from PIL import Image, ImageGrab

from tests.support.synthetic_images import draw_bscan


def grab_screen():
    return np.asarray(ImageGrab.grab().convert("L"))


def measure_width_on_screen(scan):
    """Return the width in pixels, or 0. SIFT matches the speckle, which is unique to `scan`."""
    sift = cv2.SIFT.create(contrastThreshold=0.02)
    (keypoints, descriptors), (screen_keypoints, screen_descriptors) = (
        sift.detectAndCompute(image, None) for image in (scan, grab_screen())
    )
    if len(screen_keypoints) < 50:
        return 0
    pairs = cv2.BFMatcher(crossCheck=True).match(descriptors, screen_descriptors)
    source_points = np.float32([keypoints[pair.queryIdx].pt for pair in pairs])
    screen_points = np.float32([screen_keypoints[pair.trainIdx].pt for pair in pairs])
    matrix, inliers = cv2.estimateAffine2D(source_points, screen_points, ransacReprojThreshold=2)
    return matrix[0, 0] * scan.shape[1] if inliers is not None and inliers.sum() >= 100 else 0


def count_cached_predictions(home):
    for cache in home.rglob("answers.sqlite"):
        uri = f"{cache.as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
            return database.execute("SELECT count(*) FROM answers").fetchone()[0]
    return 0


def press_keys(keys):
    """With no window manager, nothing else gives the window the focus."""
    find = ["search", "--onlyvisible", "--class", "octviewer"]
    subprocess.run(["xdotool", *find, "windowfocus", "--sync"], check=True)
    subprocess.run(["xdotool", "sleep", "0.5", "key", keys], check=True)


def test_window_shows_and_classifies_scan(program):
    scan = draw_bscan(1)
    Image.fromarray(scan).save(program.home / "scan.png")
    assert measure_width_on_screen(scan) == 0
    window = program.start("scan.png")
    program.wait_until(
        lambda: measure_width_on_screen(scan) > 300 and count_cached_predictions(program.home) > 0
    )
    assert measure_width_on_screen(draw_bscan(2)) == 0
    if sys.platform != "linux":
        return
    for other_workspace in ("ctrl+2", "ctrl+3"):
        press_keys(other_workspace)
        program.wait_until(lambda: measure_width_on_screen(scan) == 0)
        press_keys("ctrl+1")
        program.wait_until(lambda: measure_width_on_screen(scan) > 300)
    press_keys("ctrl+q")
    assert window.wait(60) == 0
