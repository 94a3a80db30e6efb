"""A line of headers, then a body. Only RpcError or Refusal comes out, and what is accepted encodes again."""

import json

from devicegate.broker.v1.broker_pb2 import Progress
from devicegate.refusal import Refusal
from devicegate_broker.assistant import definition as assistant
from devicegate_broker.tools import devices, sessions
from devicegate_broker.workers.appium.tools import TOOLS
from devicegate_edge import convert, following, jsonrpc, revisions

_DEFINITIONS = [sessions.DEFINITION, devices.DEFINITION, assistant.DEFINITION]
_DEFINITIONS += [tool.definition() for tool in TOOLS.values()]
_CONVERTERS = {each["name"]: convert.compile_arguments(each["inputSchema"], {}) for each in _DEFINITIONS}
_HEADERS = ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Session-Id")
_META = {
    "io.modelcontextprotocol/protocolVersion": revisions.MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "progressToken": 1,
}


def _example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: _example(each) for name, each in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [_example(schema["items"])]
    return {"string": "a", "boolean": True}.get(str(schema.get("type")), schema.get("minimum", 1))


def _seed(headers, definition, **more):
    params = {"name": definition["name"], "arguments": _example(definition["inputSchema"]), **more}
    return f"{headers}\n{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': params})}".encode()


SEEDS = [_seed("2025-11-25", each) for each in _DEFINITIONS]
SEEDS.append(_seed(f"{revisions.MODERN}|tools/call|=?base64?YXNzaXN0YW50?=|s", assistant.DEFINITION, _meta=_META))


async def run(data):
    line, _, body = data.partition(b"\n")
    headers = dict(zip(_HEADERS, line.decode(errors="surrogateescape").split("|"), strict=False))
    value, sent = None, []
    following.notifier.set(sent.append)
    try:
        message = jsonrpc.parse_message(value := jsonrpc.parse_body(body))
        modern = revisions.is_modern(message, headers)
        if type(message.params.get("name")) is str and (followed := following.follow(message, headers, modern)):
            followed.address.encode()
            if followed.progress:
                followed.progress(Progress(message="waiting"))
        sent.append(jsonrpc.result_body(message.id, b"{}", b'"a":1'))
        if converter := _CONVERTERS.get(str(message.params.get("name"))):
            arguments = converter(convert.as_object(message.params.get("arguments")))
            assert json.loads(jsonrpc.encode(arguments)) == arguments
    except jsonrpc.RpcError as error:
        sent.append(error.body(jsonrpc.id_of(value)))
    except Refusal as refusal:
        refusal.to_proto()
    for each in sent:
        json.loads(each.decode())
