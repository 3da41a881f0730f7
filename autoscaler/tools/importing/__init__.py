"""Makes a trace from the request metrics in a Prometheus."""
