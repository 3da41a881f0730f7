"""The controller's end of the link, and what it learns from the activators."""
