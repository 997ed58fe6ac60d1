"""An MCP server for vLLM's --tool-server: tool_server.py PORT SECONDS

Its "python" tool runs nothing. It takes that long, and gives a fixed answer.
"""

import asyncio
import sys
import time

from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

from ttft_mock import log_truth

server = MCPServer("python", instructions="Gives a fixed answer.")


@server.tool()
async def python(code: str) -> str:
    start = time.monotonic()
    await asyncio.sleep(float(sys.argv[2]))
    log_truth(tool_start=start, tool_end=time.monotonic())
    return "42"


@server.custom_route("/health", ["GET"])
async def health(request):
    return Response()


if __name__ == "__main__":
    server.run("sse", host="127.0.0.1", port=int(sys.argv[1]))
