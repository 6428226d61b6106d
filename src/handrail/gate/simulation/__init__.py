"""Decides calls without executing them: dry runs, policy tests and replays."""
