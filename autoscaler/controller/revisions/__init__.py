"""What is kept about each revision, in memory and for its next controller."""
