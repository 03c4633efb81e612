"""Detection of duplicate B-scans and shared patients between data sets."""
