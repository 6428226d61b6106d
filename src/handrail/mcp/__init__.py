"""Handrail as an MCP server, and the review of the upstream MCP servers that a policy uses."""
