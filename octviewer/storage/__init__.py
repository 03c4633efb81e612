"""Persistent state: the user's annotations and the prediction cache."""
