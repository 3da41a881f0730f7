"""Finds the faults in manifests and policies offline, with the controller's own parsers."""
