"""A package for each architecture."""
