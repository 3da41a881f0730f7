"""Readings that observations are made from: pods, load, scrapes, nodes and settings."""
