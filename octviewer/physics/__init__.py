"""Measurements on linear intensity."""
