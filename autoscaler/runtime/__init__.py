"""What any podtide process needs: a clock, time slices, logging, limits and certificates."""
