"""The expression language of policies."""
