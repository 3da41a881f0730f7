"""Removing pods, by a lower count or at someone else's request, without removing one that is working.

A pod is *cordoned* when it has been chosen to go and gets no new requests, and *held* while a guard keeps it.
Pods are named by UID. `sequence.py` is the place to start reading.
"""
