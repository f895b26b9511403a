"""A first config for a data set."""
