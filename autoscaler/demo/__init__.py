"""The main job, shown and checked in a sandbox."""
