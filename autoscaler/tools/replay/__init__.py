"""Runs the decider and the plugins against recorded traffic and modelled pods, with no cluster."""
