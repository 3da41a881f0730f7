"""Finds plugins and runs them."""
