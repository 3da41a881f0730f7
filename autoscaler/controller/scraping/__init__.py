"""Reads load and metrics from a revision's own pods."""
