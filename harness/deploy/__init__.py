"""Exporting a model, and running an export on image files."""
