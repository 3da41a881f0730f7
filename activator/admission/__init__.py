"""Which request goes to which pod, and when. Nothing here depends on the HTTP version."""
