"""Browse 5,000 scans at random: `python -m tests.benchmarks.endurance DIRECTORY...`."""

import sys
import threading
from pathlib import Path
from random import Random

from tests.benchmarks.driving import open_isolated_window, wait_until


def main(directories):
    with open_isolated_window(directories[:1]) as window:
        import psutil

        from tests.support.browsing import (
            assert_screen_consistent,
            is_settled,
            perform_random_action,
        )

        rng = Random(0)
        scan_count = 0
        previous_id = None
        sys.excepthook = sys.__excepthook__  # on the terminal, not in a dialog
        while scan_count < 5000:
            perform_random_action(window, directories, rng, 0.01)
            assert_screen_consistent(window)
            wait_until(lambda: is_settled(window))
            assert_screen_consistent(window)
            if (bscan_id := window.review.scene.result.bscan_id) != previous_id:
                scan_count += 1
                previous_id = bscan_id
                if scan_count % 500 == 0:
                    print(f"{scan_count} scans: {psutil.Process().memory_info().rss // 2**20} MB")
    print(f"threads left: {threading.active_count() - 1}")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
