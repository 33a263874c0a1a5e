"""Fitting the Orin predictor to published latencies, and to a user's own."""
