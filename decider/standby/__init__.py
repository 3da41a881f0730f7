"""Standby: a started pod that has given its CPU back, and is woken before any pod is created."""
