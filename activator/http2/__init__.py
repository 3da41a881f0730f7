"""Cleartext HTTP/2, and so gRPC: one stream is one request, relayed on a shared connection to the pod."""
