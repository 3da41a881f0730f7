"""The shell around the decider: watches in, writes out."""
