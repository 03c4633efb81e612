"""Errors, array types, file output, resources and parallelism, shared by every package."""
