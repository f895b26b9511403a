"""Running a model: an export in any format, or a checkpoint."""
