"""Finding numbers and dates in text."""
