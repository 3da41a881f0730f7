"""What travels between podtide and its peers."""
