"""A small drawn data set, and a config that learns it in minutes."""
