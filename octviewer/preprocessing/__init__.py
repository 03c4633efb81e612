"""Cropping, intensity normalization, flattening and the transform back to image coordinates."""
