"""Tracking where the values in a conversation came from."""
