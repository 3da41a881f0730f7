"""The Service, its Endpoints and the status."""
