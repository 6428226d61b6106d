"""The executor for the tools of MCP servers."""
