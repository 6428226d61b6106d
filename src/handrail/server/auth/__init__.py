"""Tokens, sessions and the principals that they identify."""
