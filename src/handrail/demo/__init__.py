"""A sample shop, and a tour of a guarded agent on it. It uses only the public API."""
