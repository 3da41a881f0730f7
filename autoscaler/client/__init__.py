"""What the commands that talk to a cluster share. They use only the rights of whoever runs them."""
