"""Datasets, and the scoring of boxes against them."""
