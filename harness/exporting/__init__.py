"""Writing a checkpoint in the formats that people deploy, and checking each file."""
