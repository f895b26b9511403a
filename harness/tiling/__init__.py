"""Where an image's tiles lie, and merging their detections. Both run in NumPy or in a graph."""
