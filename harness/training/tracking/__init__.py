"""`--track`: a run's settings, metrics and best checkpoint, sent to MLflow or W&B."""
