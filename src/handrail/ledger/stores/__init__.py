"""One module for each kind of stored record."""
