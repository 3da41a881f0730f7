"""From the name that a request gives to the revision that queues the request."""
