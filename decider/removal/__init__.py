"""Lowering the count without removing a pod that is working."""
