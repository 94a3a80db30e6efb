"""appium-mcp's tool definitions, mended for strict clients and described as the gateway serves them."""

from typing import Any

Schema = dict[str, Any]

SCREENSHOT_TOOL = "appium_screenshot"

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SUBSCHEMAS = (*_COMBINATORS, "items", "prefixItems", "additionalProperties", "not")
_SUBSCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_ARGUMENT_DESCRIPTIONS = {
    "sessionId": "The session to act on. Left out, your only session or the one you selected.",
    "returnRawBase64": "Has no effect: the screenshot always comes back as an image.",
}


def served_tool(tool: dict[str, Any]) -> dict[str, Any]:
    schema = _flat(_mended(tool.get("inputSchema") or {}))
    for name, description in _ARGUMENT_DESCRIPTIONS.items():
        if isinstance(argument := schema["properties"].get(name), dict):
            argument["description"] = description
    served = {**tool, "inputSchema": schema}
    # A client holds a result to its outputSchema, and structuredContent is dropped beside an image.
    served.pop("outputSchema", None)
    if tool["name"] == SCREENSHOT_TOOL:
        served["description"] = "Take a screenshot of the screen, or of one element, and return it as an image."
        # Its viewer reads structuredContent.
        served.pop("_meta", None)
    return served


def _mended(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_mended(entry) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {key: _mended(value) if key in _SUBSCHEMAS else value for key, value in schema.items() if key != "$schema"}
    for key in _SUBSCHEMA_MAPS:
        if isinstance(mended.get(key), dict):
            mended[key] = {name: _mended(value) for name, value in mended[key].items()}
    kind = mended.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    if "array" in kinds and not isinstance(mended.get("items"), dict):
        mended["items"] = {}
    if "object" in kinds and "properties" not in mended:
        # fastmcp closes every object, so a free-form map would accept nothing but {}.
        if mended.get("additionalProperties") is False:
            del mended["additionalProperties"]
        if mended.get("propertyNames") == {"type": "string"}:
            del mended["propertyNames"]
    return mended


def _flat(schema: Schema) -> Schema:
    """One object that accepts whatever any branch does. The worker still checks the combination."""
    properties: Schema = dict(schema.get("properties", {}))
    required: list[str] = list(schema.get("required", ()))
    for combinator in _COMBINATORS:
        branches = [_flat(branch) for branch in schema.get(combinator, ()) if isinstance(branch, dict)]
        needed = all if combinator != "allOf" else any
        for branch in branches:
            for name, argument in branch["properties"].items():
                properties[name] = _either(properties.get(name, argument), argument)
            for name in branch.get("required", ()):
                if name not in required and needed(name in other.get("required", ()) for other in branches):
                    required.append(name)
    rest = {key: value for key, value in schema.items() if key not in (*_COMBINATORS, "required")}
    return {**rest, "type": "object", "properties": properties, **({"required": required} if required else {})}


def _either(first: Any, second: Any) -> Any:
    if first == second:
        return first
    choices = [_choices(first), _choices(second)]
    if all(choices) and first.get("type") == second.get("type"):
        shared = {key: value for key, value in first.items() if key != "const"}
        return {**shared, "enum": choices[0] + [choice for choice in choices[1] if choice not in choices[0]]}
    return {"anyOf": [first, second]}


def _choices(argument: Any) -> list[Any]:
    if not isinstance(argument, dict):
        return []
    return [argument["const"]] if "const" in argument else list(argument.get("enum", ()))
