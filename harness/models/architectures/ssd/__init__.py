"""Single-stage detectors."""
