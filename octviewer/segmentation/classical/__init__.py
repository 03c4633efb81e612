"""Segmentation of the ILM and Bruch's membrane by dynamic programming, without a network."""
