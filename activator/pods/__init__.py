"""A revision's pods: which may take requests, and how busy each is."""
