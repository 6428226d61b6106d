"""The MCP server behind each gateway in mcp_gateway.py. Given a port, it serves HTTP."""

import itertools
import sys

from mcp.server import MCPServer

server = MCPServer("payments", log_level="ERROR")
count = itertools.count(1)


@server.tool()
async def refund(payment_id: str, amount: int) -> dict[str, int]:
    """Refund a payment, and return the number of refunds so far."""
    return {"refunds": next(count)}


if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
