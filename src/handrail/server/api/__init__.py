"""The HTTP API. Its routes parse, authorise and render; the gate makes the decisions."""
