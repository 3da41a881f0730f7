"""What a revision's own past says about its next requests and its next peaks."""
