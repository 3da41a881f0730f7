"""The work of the commands that users run, on a laptop or in an install Job."""
