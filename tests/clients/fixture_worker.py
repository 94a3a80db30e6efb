"""An MCP server with the tools and resources that the conformance suite asks for by name."""

import asyncio
import threading
from contextlib import contextmanager

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

from tests.support.programs import free_port, wait_for

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
TEXT = {"type": "text", "text": "Some text."}
IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
}
EMBEDDED = {"type": "resource", "resource": {"uri": "test://embedded-resource", **RESOURCES["test://static-text"]}}
CONTENT = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRgQAAABXQVZF"}],
    "test_embedded_resource": [EMBEDDED],
    "test_multiple_content_types": [TEXT, IMAGE, EMBEDDED],
    "test_error_handling": [TEXT],
    "test_tool_with_progress": [TEXT],
    "json_schema_2020_12_tool": [TEXT],
    "test_mirrored": [TEXT],
}
TEMPLATE = "test://template/{id}/data"
SCHEMAS = {
    "test_mirrored": {
        "type": "object",
        "properties": {
            "region": {"type": "string", "x-mcp-header": "Region"},
            "limits": {"type": "object", "properties": {"count": {"type": "integer", "x-mcp-header": "Count"}}},
        },
    },
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["name"]}, {"required": ["address"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["name"]},
        "else": {"required": ["name"]},
        "additionalProperties": False,
    },
}


async def _list_tools(context, params):
    empty = {"type": "object", "properties": {}}
    tools = [types.Tool(name=name, description=name, input_schema=SCHEMAS.get(name, empty)) for name in CONTENT]
    return types.ListToolsResult(tools=tools)


async def _call_tool(context, params):
    for done in (0, 50, 100) if params.name == "test_tool_with_progress" else ():
        await context.session.report_progress(done, 100, f"{done}% of /home/worker/build.apk")
        await asyncio.sleep(0.05)
    failed = params.name == "test_error_handling"
    return types.CallToolResult.model_validate({"content": CONTENT[params.name], "isError": failed})


async def _list_resources(context, params):
    return types.ListResourcesResult(resources=[types.Resource(uri=u, name=u, description=u) for u in RESOURCES])


async def _list_templates(context, params):
    return types.ListResourceTemplatesResult(
        resource_templates=[types.ResourceTemplate(uri_template=TEMPLATE, name="data")]
    )


async def _read_resource(context, params):
    content = RESOURCES.get(params.uri, {"text": f"Data of {params.uri}"})
    return types.ReadResourceResult.model_validate({"contents": [{"uri": params.uri, **content}]})


@contextmanager
def fixture_worker():
    app = Server(
        "conformance fixtures",
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        on_list_resources=_list_resources,
        on_list_resource_templates=_list_templates,
        on_read_resource=_read_resource,
    ).streamable_http_app()
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_for(lambda: server.started, 60)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.should_exit = True
        thread.join(10)
