"""What users write: settings, plugins and sources, and the checks of them."""
