"""From annotation files to records."""
