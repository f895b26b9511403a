"""Sweeps: many runs of one config, with values that Optuna chooses."""
