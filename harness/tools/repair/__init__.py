"""Writing fixed copies of record files."""
