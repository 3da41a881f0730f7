"""What the commands that talk to a cluster share. The commands use only the user's own RBAC permissions."""
