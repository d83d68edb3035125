"""Settings: their schema, the presets, and reading them from a file."""
