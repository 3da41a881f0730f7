"""The ways in from the host: the front door and raw TCP forwards."""
