"""The `podtide` command."""
