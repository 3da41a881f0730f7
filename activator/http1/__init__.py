"""HTTP/1.0 and 1.1 on both hops, as callback-driven protocols."""
