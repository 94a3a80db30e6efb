import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate.refusal import Refusal
from devicegate_edge.convert import compile_arguments
from devicegate_edge.jsonrpc import RpcError, decode_json, encode, parse_body, parse_message, result_body

POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "additionalProperties": False}
PROPERTIES = {
    "action": {"type": "string", "enum": ["clear", "deep_link"]},
    "message": {"type": "string"},
    "sessionId": {"type": "string"},
    "waitSeconds": {"type": "number", "minimum": 0},
    "force": {"type": "boolean"},
    "step": {"enum": [1, 2, None]},
    "mode": {"anyOf": [{"type": "string", "enum": ["fast"]}, {"type": "null"}]},
    "kind": {"anyOf": [{"const": "pen"}, {"const": "touch"}]},
    "answers": {"type": "array", "items": {"type": "array", "items": POINT}},
    "names": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
    "settings": {"type": "object"},
}
convert = compile_arguments({"type": "object", "properties": PROPERTIES}, {"sid": "sessionId"})

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(
    scalars | st.sampled_from(["45", " 1e3", "TRUE", " Clear", "pen", "fast", "[", "1e999"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xXy"), inner) | inner.map(json.dumps),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*PROPERTIES, "ACTION", "sid", "other"]), values, max_size=2))
def test_conversion_refuses_cleanly_or_is_idempotent(arguments):
    try:
        once = convert(arguments)
    except Refusal as refusal:
        assert refusal.code == "invalid_argument"
    else:
        assert once.keys() <= PROPERTIES.keys()
        assert encode(convert(decode_json(encode(once)))) == encode(once)


@given(st.text() | values.map(json.dumps))
def test_free_text_is_never_altered(text):
    assert convert({"message": text}) == {"message": text}


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"waitSeconds": " 45", "message": "123"}, {"waitSeconds": 45, "message": "123"}),
        ({"answers": '\ufeff[[{"X": "2"}]]\r\n'}, {"answers": [[{"x": 2}]]}),
        ({"Action": " Deep-Link ", "force": "False"}, {"action": "deep_link", "force": False}),
        ({"sid": "s", "mode": "", "force": None, "step": "2"}, {"sessionId": "s", "step": 2}),
        ({"names": '["a"]', "kind": "TOUCH"}, {"names": ["a"], "kind": "touch"}),
    ],
)
def test_arguments_as_models_send_them(sent, meant):
    assert convert(sent) == meant


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"step": -1}, "step must be one of"),
        ({"step": "none"}, "step must be one of"),
        ({"mode": "slow"}, "mode must be one of: fast"),
        ({"sesionId": "s"}, "Did you mean 'sessionId'"),
        ({"answers": [[{"x": 1.5}]]}, r"answers\[0\]\[0\].x must be a whole number"),
        ({"action": "clear", "ACTION": "deep_link"}, "given twice"),
        ({"message": 1.10}, "Put it in quotes"),
        ({"waitSeconds": -1}, "at least 0"),
    ],
)
def test_a_refusal_names_its_cause(sent, cause):
    with pytest.raises(Refusal, match=cause):
        convert(sent)


messages = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")}, optional=dict.fromkeys(("id", "method", "params"), values)
)


@given(st.binary() | messages.map(lambda message: json.dumps(message).encode()))
def test_any_body_is_a_message_or_a_clean_error(body):
    try:
        message = parse_message(parse_body(body))
    except RpcError as error:
        assert (error.status, json.loads(error.body(None))["error"]["code"]) == (400, error.code)
    else:
        assert (message.id, message.method) == (json.loads(body).get("id"), json.loads(body)["method"])


@given(st.integers() | st.text(), st.dictionaries(st.sampled_from("ab"), values), st.sampled_from([{}, {"z": 1}]))
def test_a_spliced_result_is_the_same_json(request_id, result, more):
    body = result_body(request_id, encode(result), encode(more)[1:-1])
    assert json.loads(body) == {"jsonrpc": "2.0", "id": request_id, "result": result | more}


def test_depth_counts_levels_and_not_brackets():
    assert decode_json(b"[" * 64 + b'"[[[["' + b"]" * 64)
    for depth in (65, 100_000):
        with pytest.raises(RpcError, match="64 levels"):
            parse_body(b"[" * depth + b"]" * depth)
