"""Exporting a model, checking the export, and running a model on images."""
