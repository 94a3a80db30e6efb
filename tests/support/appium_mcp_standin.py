"""A stand-in for appium-mcp on the official SDK, with the habits that make the real one hard to share.

    python -m tests.support.appium_mcp_standin --httpStream --port=8080

It drives the WebDriver server at `remoteServerUrl`, or else the one at STANDIN_WEBDRIVER_URL, which stands for the
embedded drivers. STANDIN_DEVICES is what `select_device` sees. `GET /stats` counts MCP sessions opened and ended.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.appium_mcp_standin_tools import CLOSED_MAP, TOOLS, Host, ToolError
from tests.support.programs import free_port, wait_for

COMMAND = [sys.executable, "-m", "tests.support.appium_mcp_standin"]
REPOSITORY = Path(__file__).parents[2]
PAGE_SIZE = 7
RESOURCES = {
    "generate://code-with-locators": "text/plain",
    "ui://appium-mcp/page-source-inspector": "text/html;profile=mcp-app",
    "ui://appium-mcp/screenshot-viewer": "text/html;profile=mcp-app",
    "ui://appium-mcp/locator-generator": "text/html;profile=mcp-app",
}


def mcp_app(host):
    # Imported here so that a test which only starts the process does not pay for them.
    import jsonschema
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.shared.exceptions import MCPError

    # The real one advertises closed objects, yet ignores unknown arguments and takes any map.
    validators = {
        name: jsonschema.Draft202012Validator(
            {
                "required": schema.get("required", []),
                "properties": {
                    k: {"type": "object"} if v is CLOSED_MAP else v for k, v in schema["properties"].items()
                },
            }
        )
        for name, (schema, _) in TOOLS.items()
    }

    async def list_tools(context, params):
        await context.session.send_notification(types.ToolListChangedNotification(), context.request_id)
        start = int(params.cursor) if params and params.cursor else 0
        tools = [types.Tool(name=name, description=name, input_schema=schema) for name, (schema, _) in TOOLS.items()]
        end = start + PAGE_SIZE
        return types.ListToolsResult(tools=tools[start:end], next_cursor=str(end) if end < len(tools) else None)

    async def call_tool(context, params):
        if params.name not in TOOLS:
            raise MCPError(-32601, f"Unknown tool: {params.name}")
        for mistake in validators[params.name].iter_errors(params.arguments or {}):
            raise MCPError(-32602, f"Parameter validation failed: {mistake.json_path}: {mistake.message}")
        try:
            content, failed = await TOOLS[params.name][1](host, params.arguments or {}), False
        except ToolError as error:
            content, failed = str(error), True
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return types.CallToolResult.model_validate({"content": blocks, "isError": failed})

    async def list_resources(context, params):
        listed = [
            types.Resource(uri=uri, name=uri.rpartition("/")[2], mime_type=kind) for uri, kind in RESOURCES.items()
        ]
        return types.ListResourcesResult(resources=listed)

    async def read_resource(context, params):
        uri = str(params.uri)
        if uri not in RESOURCES:
            raise MCPError(-32602, f"Unknown resource: {uri}")
        content = types.TextResourceContents(uri=uri, mime_type=RESOURCES[uri], text=f"<html>{uri}</html>")
        return types.ReadResourceResult(contents=[content])

    server = Server(
        "appium-mcp stand-in",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )
    return server.streamable_http_app(streamable_http_path="/sse", max_request_body_size=10 * 1024 * 1024)


class Front:
    """What the SDK does differently from the real server, at the HTTP level."""

    def __init__(self, host):
        self.host = host
        self.app = mcp_app(host)
        self.stats = Counter(opened=0, ended=0)
        self.in_flight = set()

    async def __call__(self, scope, receive, send):
        from starlette.requests import Request
        from starlette.responses import JSONResponse, Response

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        if request.url.path == "/stats":
            return await JSONResponse(self.stats)(scope, receive, send)
        if request.headers.get("mcp-protocol-version") == "2026-07-28":
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "Unsupported protocol version"}}
            return await JSONResponse(error, 400)(scope, receive, send)

        unread = [{"type": "http.request", "body": await request.body()}]
        session, request_id = request.headers.get("mcp-session-id"), None
        with suppress(ValueError, AttributeError):
            request_id = json.loads(unread[0]["body"]).get("id")
        key = (session, request_id) if session and request_id is not None else object()
        if key in self.in_flight:
            return await Response("data: \n\n", media_type="text/event-stream")(scope, receive, send)

        async def replay():
            return unread.pop() if unread else await receive()

        async def watch(message):
            if message["type"] == "http.response.start" and message["status"] == 200:
                await self.count_clients(request.method, session)
            await send(message)

        self.in_flight.add(key)
        try:
            return await self.app(scope, replay, watch)
        finally:
            self.in_flight.discard(key)

    async def count_clients(self, method, session):
        if method == "POST" and not session:
            self.stats["opened"] += 1
        if method == "DELETE":
            self.stats["ended"] += 1
            last_left = self.stats["ended"] == self.stats["opened"]
            if last_left and os.environ.get("APPIUM_MCP_ON_CLIENT_DISCONNECT") != "skip":
                for owned in [known for known in self.host.sessions.values() if known.owned]:
                    await self.host.delete(owned)


class Standin:
    def __init__(self, environment):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/sse"
        self.stats_url = f"http://127.0.0.1:{self.port}/stats"
        self._environment = environment
        self.process = None

    def start(self):
        command = [*COMMAND, "--httpStream", f"--port={self.port}"]
        self.process = subprocess.Popen(command, cwd=REPOSITORY, env=self._environment, stdin=subprocess.DEVNULL)
        wait_for(self._listening, 60)

    def stop(self):
        """As a crash does: its MCP sessions are gone, and its device sessions are left on the WebDriver server."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _listening(self):
        assert self.process.poll() is None, "the stand-in exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def standin(webdriver_url=None, devices=(), skip_on_disconnect=False):
    with tempfile.TemporaryDirectory() as folder:
        running = Standin(
            os.environ
            | {
                "STANDIN_WEBDRIVER_URL": webdriver_url or "",
                "STANDIN_DEVICES": json.dumps(list(devices)),
                "APPIUM_MCP_ON_CLIENT_DISCONNECT": "skip" if skip_on_disconnect else "delete_all",
                "TMPDIR": folder,
            }
        )
        try:
            running.start()
            yield running
        finally:
            running.stop()


def main():
    import uvicorn

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--httpStream", action="store_true", required=True)
    parser.add_argument("--port", type=int, default=8080)
    port = parser.parse_args().port
    with tempfile.TemporaryDirectory() as folder:
        uvicorn.run(Front(Host(folder)), host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
