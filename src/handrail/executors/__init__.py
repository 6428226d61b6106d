"""Executors run the calls that the gate has allowed."""
