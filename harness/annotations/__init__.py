"""Labelled sets as labelling tools write them: samples, splits, image lookup, and formats/."""
