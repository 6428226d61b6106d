"""Loading, validation and compilation of policies."""
