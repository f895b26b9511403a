"""The Python interface: options in, results out. `harness` itself names what is public."""
