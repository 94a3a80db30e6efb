"""Traces from real processes to a small OTLP receiver."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.gateway import SESSIONS, TOKENS, clean_environment, key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

PARENT = "00f067aa0ba902b7"


class Receive(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receive) as receiver, simulated_phones(1) as phones:
        receiver.bodies = []
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        with running_gateway({"auth": {"apiKeys": [key_record("ann")]}, "workers": [phones.worker()]}, env=env) as made:
            made.bodies = receiver.bodies
            yield made
        receiver.shutdown()


async def spans_of(gateway, answer, count):
    """By service."""

    def received():
        found = {
            attributes(batch.resource)["service.name"].removeprefix("devicegate-"): span
            for body in list(gateway.bodies)
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
            if attributes(span)["devicegate.request_id"] == answer.headers["X-Request-Id"]
        }
        return len(found) == count and found

    return await eventually(received, 30)


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


@pytest.mark.parametrize(("carrier", "trace"), [("header", "a1" * 16), ("meta", "b2" * 16)])
async def test_the_callers_trace_goes_through_all_three_services(gateway, carrier, trace):
    context = {"traceparent": f"00-{trace}-{PARENT}-01"}
    params = {"name": SESSIONS, "arguments": {"action": "list"}} | ({"_meta": context} if carrier == "meta" else {})
    answer = await gateway.caller("ann").rpc("tools/call", params, context if carrier == "header" else None)
    spans = await spans_of(gateway, answer, 3)
    assert {span.trace_id.hex() for span in spans.values()} == {trace}
    assert (spans["edge"].name, spans["edge"].parent_span_id.hex()) == (f"tools/call {SESSIONS}", PARENT)
    assert spans["authz"].parent_span_id == spans["broker"].parent_span_id == spans["edge"].span_id
    assert {attributes(span)["devicegate.outcome"] for span in spans.values()} == {"ok"}


@pytest.mark.parametrize("meta", [{"traceparent": "nonsense"}, {"traceparent": 7}])
async def test_a_malformed_traceparent_starts_a_new_trace(gateway, meta):
    answer = await gateway.caller("ann").rpc("tools/call", {"name": "auth_whoami", "_meta": meta})
    assert not answer.json["result"].get("isError")
    assert not (await spans_of(gateway, answer, 2))["edge"].parent_span_id


async def test_spans_hold_nothing_that_the_caller_wrote(gateway):
    ann = gateway.caller("ann")
    for caller, method, params, count in (
        (ann, "tools/call", {"name": "appium_get_page_source", "arguments": {"sessionId": "typed-text"}}, 3),
        (ann, "tools/call", {"name": "typed-text"}, 2),
        (ann, "typed-text", {}, 2),
        (gateway.bearer("ak_typed-text_x"), "tools/call", {"name": "auth_whoami"}, 2),
    ):
        await spans_of(gateway, await caller.rpc(method, params), count)
    sent = b"".join(gateway.bodies)
    assert b"typed-text" not in sent and b"secret-of-" not in sent


def python(program, **env):
    environment = clean_environment(**TOKENS, **env)
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=60)


def test_when_off_it_is_not_imported():
    done = python(
        "import sys, devicegate_edge.main, devicegate_authz.main, devicegate_broker.main, devicegate.service as s;"
        "print(s.Service('edge', None).tracing, 'opentelemetry' in sys.modules)"
    )
    assert done.stdout == "None False\n", done.stderr


def test_on_without_the_extra_names_what_to_install():
    done = python(
        "import sys; sys.modules['opentelemetry.sdk'] = None; from devicegate_cli.main import main; main(['edge'])",
        OTEL_EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:1",
    )
    assert (done.returncode, "devicegate[otel]" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
