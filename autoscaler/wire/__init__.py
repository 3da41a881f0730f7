"""What travels between podtide and its peers, and what else both services have to agree on."""
