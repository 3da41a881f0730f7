"""What the commands that talk to a cluster share. They use only the user's own RBAC permissions."""
