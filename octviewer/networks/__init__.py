"""The torch networks and their shared blocks."""
