"""What a plugin sees and returns, and how several answers combine."""
