import numpy as np

from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError


def read_images(volume):
    return np.stack([volume.read_bscan(index).to_uint8() for index in range(volume.bscan_count)])


def collect_read_errors(volume):
    """Return the error message of each unreadable B-scan, by index."""
    messages = {}
    for index in range(volume.bscan_count):
        try:
            volume.read_bscan(index)
        except ScanError as error:
            messages[index] = str(error)
    return messages


def list_scan_names(*paths, **options):
    return [path.name for path in find_scans(paths, **options)]
