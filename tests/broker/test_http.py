"""Our HTTP client against a server that sends exactly the bytes of each case."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest

from devicegate import settings
from devicegate.limits import MAX_RESULT_BYTES
from devicegate.refusal import Refusal
from devicegate_broker.workers.http import WorkerHttp, header_lines
from tests.support.certificates import Authority
from tests.support.programs import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@asynccontextmanager
async def serving(*answers, hang_up=False, tls=None, **worker):
    """Gives a client, and for each connection the heads that came over it."""
    answers, connections = list(answers), []

    async def serve(reader, writer):
        connections.append(heads := [])
        try:
            while True:
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(answers.pop(0))
                await writer.drain()
                if hang_up:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        url = f"http{'s' * bool(tls)}://ann:pw@localhost:{server.sockets[0].getsockname()[1]}/hub/"
        http = WorkerHttp(settings.Worker(name="rack", kind="appium", url=url, **worker))
        yield http, connections
        await http.close()


@pytest.mark.parametrize(
    "answer",
    [
        OK,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
    ],
)
async def test_framed_answers_share_a_connection(answer):
    async with serving(answer, answer) as (http, connections):
        assert [(await http.request("GET", "/status", None, 5)).body for _ in range(2)] == [b"ok", b"ok"]
        ((head, _),) = connections
        assert head.startswith(b"GET /hub/status HTTP/1.1\r\n") and b"Authorization: Basic YW5uOnB3\r\n" in head


async def test_an_answer_may_end_with_its_connection():
    async with serving(b"HTTP/1.0 200 OK\r\n\r\nok", OK, hang_up=True) as (http, _):
        assert [(await http.request("GET", "/status", None, 5)).body for _ in range(2)] == [b"ok", b"ok"]


@pytest.mark.parametrize("answer", [b"", OK[:-1], b"SSH-2.0\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"y" * 600_000], ids=len)
async def test_a_broken_answer_is_an_unknown_fate_and_is_not_asked_for_again(answer):
    async with serving(answer, hang_up=True) as (http, connections):
        with pytest.raises(Refusal, match="outcome_unknown"):
            await http.request("POST", "/tap", b"", 5)
        assert len(connections) == 1


async def test_no_caller_gets_an_answer_that_was_not_theirs():
    stray = OK + OK.replace(b"\nok", b"\nno")
    async with serving(stray, b"", b"", OK) as (http, connections):
        assert (await http.request("GET", "/a", None, 5)).body == b"ok"
        with pytest.raises(Refusal, match="no reply in"):
            await http.request("GET", "/b", None, 0.05)
        left = asyncio.create_task(http.request("GET", "/c", None, 5))
        await eventually(lambda: sum(map(len, connections)) == 3)
        left.cancel()
        assert (await http.request("GET", "/d", None, 5)).body == b"ok"
        assert [len(heads) for heads in connections] == [1, 1, 1, 1]


async def test_a_result_past_the_limit_is_refused():
    size = MAX_RESULT_BYTES + 1
    async with serving(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size)) as (http, _):
        with pytest.raises(Refusal, match="too_large"):
            await http.request("GET", "/source", None, 30)


async def test_nothing_can_add_a_line_to_a_request():
    async with serving() as (http, connections):
        with pytest.raises(ValueError, match="percent-encoded"):
            await http.request("GET", "/a\r\nX: y", None, 5)
        with pytest.raises(ValueError, match="one line"):
            header_lines({"Mcp-Session-Id": "a\r\nX: y"})
        assert not connections


async def test_a_certificate_must_come_from_the_named_authority(tmp_path):
    authority = Authority(tmp_path, "farm")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("localhost"))
    async with serving(OK, tls=tls, caFile=authority.ca_file) as (http, _):
        assert (await http.request("GET", "/status", None, 5)).body == b"ok"
    async with serving(OK, tls=tls) as (http, _):
        with pytest.raises(Refusal, match="not trusted"):
            await http.request("GET", "/status", None, 5)
