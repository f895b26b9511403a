"""Writing mended copies of record files."""
