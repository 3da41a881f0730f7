"""Registers the webhook when podtide is installed, and checks that it can be uninstalled."""
