"""Addresses inside a sandbox. Each sandbox has a network of its own, so all use the same ones."""

POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
NODE_IP = "10.244.0.1"
API_PORT = 6443
KUBELET_PORT = 10250
