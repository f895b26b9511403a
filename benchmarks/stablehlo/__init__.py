"""Each architecture's step as StableHLO, for a machine that has JAX and no TensorFlow."""
