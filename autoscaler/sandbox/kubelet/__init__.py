"""The stand-in for every node's kubelet: it runs pods as local processes."""
