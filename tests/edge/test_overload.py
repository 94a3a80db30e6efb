"""One edge with little room, in front of simulated phones."""

import asyncio
import json
import signal
import time
from contextlib import ExitStack

import pytest

from tests.farm.rig import PATIENCE, USE
from tests.support.gateway import key_of, key_record, leave, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

MIB = 2**20
MAX_CALLS = 20


@pytest.fixture(scope="module")
def edge():
    with ExitStack() as stack:
        phones = stack.enter_context(simulated_phones(1))
        keys = [key_record("flood"), key_record("calm", "calm"), key_record("newcomer", "calm")]
        settings = {"maxCalls": MAX_CALLS, "auth": {"apiKeys": keys}, "tenants": {"calm": {}}}
        gateway = stack.enter_context(running_gateway(settings | {"workers": [phones.worker()]}))
        gateway.phones, gateway.flood, gateway.calm = phones, gateway.caller("flood"), gateway.caller("calm")
        asyncio.run(gateway.flood.open())
        asyncio.run(gateway.calm.manage("list"))
        yield gateway


async def post(edge, framing, body=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", edge.edge.port)
    head = f"POST /mcp HTTP/1.1\r\nHost: edge\r\nAuthorization: Bearer {key_of('flood')}\r\n{framing}\r\n\r\n"
    writer.write(head.encode() + body)
    return reader, writer


async def test_a_flood_stops_at_half_and_abandoned_calls_give_their_share_back(edge):
    hang = edge.phones.hang("/window/")
    for _ in range(2):
        hits = hang.hits
        held = []

        async def fill(held=held, hits=hits):
            held[:] = [call for call in held if not call.done()]
            held += [asyncio.create_task(edge.flood.call(USE)) for _ in range(MAX_CALLS // 2 - len(held))]
            return hang.hits - hits == MAX_CALLS // 2

        await eventually(fill, PATIENCE)
        shed = await asyncio.gather(*(edge.flood.call(USE) for _ in range(50)))
        assert {result.code for result in shed} == {"unavailable"}
        (await edge.calm.manage("list")).ok()
        await asyncio.gather(*map(leave, held))
    hang.release()
    edge.phones.clear_faults()


async def test_a_flood_that_waits_for_authz_leaves_room_too(edge):
    edge.authz.signal(signal.SIGSTOP)
    try:
        flood = [asyncio.create_task(edge.flood.manage("list")) for _ in range(MAX_CALLS + 1)]
        await eventually(lambda: sum(call.done() for call in flood) > MAX_CALLS // 2, PATIENCE)
        shed = [call.result().text for call in flood if call.done()]
        calm = asyncio.create_task(edge.calm.manage("list"))
    finally:
        edge.authz.signal(signal.SIGCONT)
    assert all("too many calls" in text for text in shed)
    (await calm).ok()
    await asyncio.gather(*flood)


@pytest.mark.parametrize("declared", [True, False])
async def test_unfinished_uploads_are_held_to_a_budget(edge, declared):
    size, large = 30 * MIB, {"padding": "x" * 100_000}
    framing = f"Content-Length: {size}" if declared else "Transfer-Encoding: chunked"
    uploads = [await post(edge, framing, b"" if declared else b"%x\r\n%b" % (size, b" " * size)) for _ in range(5)]
    answers = [asyncio.create_task(reader.readline()) for reader, _ in uploads]
    refused, _ = await asyncio.wait(answers, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
    assert b" 503 " in refused.pop().result()
    assert (await edge.calm.rpc("ping", large)).status == 200
    for _, writer in uploads:
        writer.transport.abort()
    await asyncio.gather(*map(leave, answers))

    async def has_room():
        reader, writer = await post(edge, f"Content-Length: {size}\r\nExpect: 100-continue")
        status = await reader.readline()
        writer.close()
        return b" 100 " in status

    await eventually(has_room, PATIENCE)


async def test_results_that_nobody_reads_are_held_to_a_budget(edge):
    edge.phones.respond("/source$", 200, {"value": f"<a>{'x' * 31 * MIB}</a>"})
    params = {"name": "appium_get_page_source", "arguments": {}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    readers, dropped = [], []
    for _ in range(9):
        readers.append(await post(edge, f"Content-Length: {len(body)}", body))
        await readers[-1][0].readuntil(b"\r\n\r\n")
        dropped.append(b"[too_large] The call ran" in await readers[-1][0].read(200))
    assert dropped == [False] * 8 + [True]
    (await edge.flood.manage("list")).ok()
    for _, writer in readers:
        writer.transport.abort()

    async def has_room():
        return (await edge.flood.call("appium_get_page_source")).code == "ok"

    await eventually(has_room, PATIENCE)


async def test_failed_logins_are_slowed_and_good_callers_at_that_address_get_in(edge):
    async def guess(number):
        began = time.monotonic()
        assert (await edge.bearer(f"ak_calm_wrong-{number}").rpc("ping")).status == 401
        return time.monotonic() - began

    for number in range(31):
        await guess(number)
    waits, known, new = await asyncio.gather(
        asyncio.gather(*map(guess, range(5))), edge.calm.manage("list"), edge.caller("newcomer").manage("list")
    )
    assert min(waits) > 0.45
    assert (known.code, new.code) == ("ok", "ok")
