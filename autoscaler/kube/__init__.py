"""Kubernetes access, shared by the controller and the activator."""
