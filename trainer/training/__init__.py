"""Training: initialization, losses, the loop, calibration and bundle export."""
