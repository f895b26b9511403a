"""What other code may ask of an architecture."""


class Architecture:
    name: str  # its field in the `model` block, and its package in models/architectures
    title: str
    exports_to_tflite: bool
