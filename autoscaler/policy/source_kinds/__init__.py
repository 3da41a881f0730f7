"""The built-in kinds of source. They use the same API as any `@source` plugin."""
