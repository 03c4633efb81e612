"""Layers and lesions: their data types, the segmenters and manual edits."""
