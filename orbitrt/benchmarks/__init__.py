"""Measurements of this runtime, beside those of its peers."""
