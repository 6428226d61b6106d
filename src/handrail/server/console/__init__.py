"""The console: server-rendered pages that load no external resources."""
