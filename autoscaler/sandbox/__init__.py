"""A real Kubernetes control plane in namespaces of its own, with stand-ins for the kubelet and the ingress."""
