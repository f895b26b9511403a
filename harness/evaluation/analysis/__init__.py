"""What lies behind the scores."""
