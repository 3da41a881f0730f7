"""The built-in kinds of source, which use the same API as any `@source` plugin."""
