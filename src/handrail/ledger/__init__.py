"""Handrail's persistent state. All SQL is in this package."""
