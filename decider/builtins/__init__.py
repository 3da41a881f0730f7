"""The plugins that come with podtide. They import only the public API."""
