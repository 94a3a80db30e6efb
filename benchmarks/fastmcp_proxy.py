"""One process of the tuned FastMCP proxy. It runs in the peer's own virtual environment.

Usage: python fastmcp_proxy.py PORT UPSTREAM_URL TOKEN...
"""

import socket
import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier


async def serve(port: int, upstream: str, tokens: list[str]) -> None:
    auth = StaticTokenVerifier({token: {"client_id": token, "scopes": []} for token in tokens})
    # Given a connected client, the proxy reuses it. Otherwise it shakes hands again for every call.
    async with Client(upstream) as client:
        app = create_proxy(client, auth=auth).http_app(path="/mcp", stateless_http=True, json_response=True)
        config = uvicorn.Config(app, http="httptools", access_log=False, log_level="warning", proxy_headers=False)
        # With a socket each, the kernel spreads connections. On uvicorn's shared socket, one worker can take them all.
        listener = socket.create_server(("127.0.0.1", port), backlog=config.backlog, reuse_port=True)
        print("ready", flush=True)
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
