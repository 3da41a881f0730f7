"""The proxy that holds requests until a pod has room. Internal."""
