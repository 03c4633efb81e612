"""Building the frozen program and its packages. build.spec calls it; no wheel holds it."""
