"""Checking every record, pixels included, and reporting on a data set."""
