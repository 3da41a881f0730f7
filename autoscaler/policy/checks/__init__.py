"""Finds the faults in one manifest or policy, for `podtide check` and for the warnings of the webhook."""
