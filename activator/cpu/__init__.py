"""Shares the activator's one core among revisions and clients."""
