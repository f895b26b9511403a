"""The process and its devices, and the private corners of TensorFlow."""
