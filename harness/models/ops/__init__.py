"""The arithmetic that architectures share."""
