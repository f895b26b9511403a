"""The commands that work on data, and need no model."""
