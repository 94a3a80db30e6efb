"""Turns arguments as models send them into what a tool's schema means, or says what is wrong.

It runs once, before the decision, so every rule sees the one spelling that the worker will get.
A string stays exactly as it is wherever the schema allows free text.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.settings.values import fold
from devicegate_edge.jsonrpc import decode_json, encode

Schema = dict[str, Any]
Converter = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,3})?")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class _Wrong(Exception):
    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path


def compile_arguments(schema: Schema, aliases: Mapping[str, str]) -> Converter:
    """Unknown arguments are refused: a misspelt `sessionId` must not fall back to another session."""
    convert = _object({**schema, "additionalProperties": False}, aliases, top=True)

    def convert_arguments(given: Any) -> Any:
        try:
            return convert(given)
        except _Wrong as wrong:
            raise Refusal("invalid_argument", f"{wrong.path.lstrip('.') or 'arguments'} {wrong.problem}") from None

    return convert_arguments


def as_object(given: Any) -> dict[str, Any]:
    """The arguments as a whole, which may be missing or come as JSON text."""
    try:
        return {} if given is None or given == "" else dict(_unwrapped(given, dict, "an object"))
    except _Wrong as wrong:
        raise Refusal("invalid_argument", f"arguments {wrong.problem}") from None


def _compile(schema: Any) -> Converter:
    if not isinstance(schema, dict):
        return lambda given: given
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _union([option for option in options if isinstance(option, dict)])
    if isinstance(schema.get("enum"), list):
        return _enum(schema["enum"])
    if "const" in schema:
        return _enum([schema["const"]])
    kind = schema.get("type")
    if isinstance(kind, list):
        return _union([{**schema, "type": each} for each in kind])
    return _BY_TYPE[kind](schema) if kind in _BY_TYPE else lambda given: given


def _union(options: list[Schema]) -> Converter:
    compiled = [(option.get("type"), _compile(option)) for option in options if option.get("type") != "null"]

    def convert(given: Any) -> Any:
        # What it already is comes first, except that text which spells a list is a list.
        actual = "array" if type(given) is str and given.lstrip().startswith("[") else _JSON_TYPES.get(type(given))
        fitting = (actual, "number") if actual == "integer" else (actual,)
        causes = []
        for kind, attempt in sorted(compiled, key=lambda option: option[0] not in fitting):
            try:
                return attempt(given)
            except _Wrong as wrong:
                if kind in fitting or len(compiled) == 1:
                    causes.append(wrong)
        if len(causes) == 1:
            raise causes[0]
        raise _Wrong(f"must be one of the types {', '.join(str(kind) for kind, _ in compiled)}.")

    return convert


def _enum(values: list[Any]) -> Converter:
    exact = {value: value for value in values if isinstance(value, str)}
    folded = {fold(value): value for value in exact if fold(value)}
    # Not folded, because that drops a minus sign.
    literals = {str(value).lower(): value for value in values if isinstance(value, int | float)}

    def convert(given: Any) -> Any:
        if type(given) is str and given in exact:
            return given
        text = str(given).strip() if isinstance(given, str | int | float) else ""
        text = text if len(text) <= 200 else ""
        if text.lower() in literals:
            return literals[text.lower()]
        if fold(text) in folded:
            return folded[fold(text)]
        raise _Wrong(f"must be one of: {', '.join(map(str, values))}.{did_you_mean(text, exact)}")

    return convert


def _string(schema: Schema) -> Converter:
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength", math.inf)
    holds_json = schema.get("contentMediaType") == "application/json"

    def convert(given: Any) -> str:
        if type(given) is not str:
            # Not a fraction: 1.10 has already become 1.1, and we would type the wrong thing.
            if not (isinstance(given, int) or (holds_json and isinstance(given, dict))):
                raise _Wrong("must be a string. Put it in quotes.")
            given = encode(given).decode()
        if not shortest <= len(given) <= longest:
            raise _Wrong("must not be empty." if not given else f"must be {shortest} to {longest} characters long.")
        return str(given)

    return convert


def _number(schema: Schema) -> Converter:
    whole = schema["type"] == "integer"
    lowest, highest = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)

    def convert(given: Any) -> float:
        if type(given) is str and _NUMBER.fullmatch(text := given.strip()):
            given = int(text) if text.lstrip("+-").isdecimal() else float(text)
        if type(given) is float and whole and given.is_integer():
            given = int(given)
        if type(given) is not int and (whole or type(given) is not float):
            raise _Wrong("must be a whole number." if whole else "must be a number.")
        number: float = given
        if not (lowest <= number <= highest and above < number < below and abs(number) < 2**63):
            bounds = [f"{word} {schema[key]}" for key, word in _BOUNDS.items() if key in schema]
            raise _Wrong(f"must be {' and '.join(bounds) or 'smaller'}.")
        return number

    return convert


def _boolean(_: Schema) -> Converter:
    def convert(given: Any) -> bool:
        text = str(given).strip().lower() if isinstance(given, str | int) else ""
        if text not in ("true", "false", "1", "0"):
            raise _Wrong("must be true or false.")
        return text in ("true", "1")

    return convert


def _unwrapped(given: Any, kind: type, expected: str) -> Any:
    if type(given) is str:
        try:
            given = decode_json(given.encode())
        except ValueError as error:
            raise _Wrong(f"must be {expected}, and as text it is not valid JSON: {error}.") from None
    if type(given) is not kind:
        raise _Wrong(f"must be {expected}.")
    return given


def _array(schema: Schema) -> Converter:
    item, fewest, most = _compile(schema.get("items")), schema.get("minItems", 0), schema.get("maxItems", 100_000)

    def convert(given: Any) -> list[Any]:
        given = _unwrapped(given, list, "an array")
        if not fewest <= len(given) <= most:
            raise _Wrong(f"must have {fewest} to {most} items." if given else "must not be empty.")
        converted = []
        for index, each in enumerate(given):
            try:
                converted.append(item(each))
            except _Wrong as wrong:
                raise _Wrong(wrong.problem, f"[{index}]{wrong.path}") from None
        return converted

    return convert


def _object(schema: Schema, aliases: Mapping[str, str] | None = None, top: bool = False) -> Converter:
    described: dict[str, Any] = schema.get("properties") or {}
    properties = {name: _compile(each) for name, each in described.items()}
    spellings = {fold(name): meant for name, meant in {**(aliases or {}), **{n: n for n in properties}}.items()}
    required = schema.get("required") or ()
    closed = schema.get("additionalProperties") is False and (top or bool(properties))
    # Models fill optional fields with "". Only free text can mean something by it.
    may_be_blank = {name for name, each in described.items() if _is_free_text(each)}

    def convert(given: Any) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for name, value in (given if type(given) is dict else _unwrapped(given, dict, "an object")).items():
            if name not in properties:
                meant = spellings.get(fold(name[:200]))
                if meant is None and not closed:
                    converted[name] = value
                    continue
                if meant is None and value is not None:
                    raise _Wrong(f"has no field {quoted(name)}.{did_you_mean(name, properties)}")
                if meant not in properties:
                    continue
                name = meant
            if value is None or (value == "" and name not in may_be_blank):
                continue
            try:
                value = properties[name](value)
            except _Wrong as wrong:
                raise _Wrong(wrong.problem, f".{name}{wrong.path}") from None
            if converted.setdefault(name, value) != value:
                raise _Wrong("is given twice, with different values.", name)
        for name in required:
            if name not in converted:
                raise _Wrong("is required.", f".{name}")
        return converted

    return convert


def _is_free_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_is_free_text, options))
    return "enum" not in schema and "const" not in schema and "string" in schema.get("type", "string")


_BOUNDS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "above", "exclusiveMaximum": "below"}
_BY_TYPE: dict[Any, Callable[[Schema], Converter]] = {
    "string": _string,
    "integer": _number,
    "number": _number,
    "boolean": _boolean,
    "array": _array,
    "object": _object,
}
