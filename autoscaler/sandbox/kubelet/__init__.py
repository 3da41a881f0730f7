"""The stand-in for every node's kubelet, which runs pods as local processes."""
