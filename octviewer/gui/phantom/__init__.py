"""The Phantom workspace."""
