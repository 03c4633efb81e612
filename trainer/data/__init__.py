"""Data sets: manifests, splits, the B-scan cache, augmentation and batches."""
