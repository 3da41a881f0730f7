"""How many pods each revision needs, for all revisions at once: one row a revision in numpy arrays."""
