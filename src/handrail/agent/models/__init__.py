"""The model protocol that the agent loop uses, and an adapter for each provider."""
