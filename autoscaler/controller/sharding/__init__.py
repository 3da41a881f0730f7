"""Divides the revisions among the controllers, by Leases, so that each has one writer."""
