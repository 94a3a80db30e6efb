"""Outside programs, ports and waiting."""

import asyncio
import inspect
import itertools
import os
import shutil
import socket
import time

import pytest

# Below every system's ephemeral range, so no outgoing connection takes a port between our check and its use.
_FIRST_PORT, _BLOCKS, _BLOCK_SIZE = 20000, 60, 200
_POLL_SECONDS = 0.02
_claims = []


def require(program):
    """The program's path, or a skip that names it."""
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def _bound(port):
    candidate = socket.socket()
    try:
        candidate.bind(("127.0.0.1", port))
    except OSError:
        candidate.close()
        return None
    return candidate


def _own_ports():
    """Holding a block's first port keeps every other test process out of the block."""
    for step in range(_BLOCKS):
        first = _FIRST_PORT + (os.getpid() + step) % _BLOCKS * _BLOCK_SIZE
        if claim := _bound(first):
            _claims.append(claim)
            yield from itertools.cycle(range(first + 1, first + _BLOCK_SIZE))


_ports = _own_ports()


def free_port():
    """A free loopback port that no other test process will be given."""
    for port in itertools.islice(_ports, _BLOCK_SIZE):
        if probe := _bound(port):
            probe.close()
            return port
    raise RuntimeError("no loopback port is free")


def wait_for(condition, timeout=10):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition!r} was still {value!r} after {timeout} s"
        time.sleep(_POLL_SECONDS)
    return value


async def eventually(condition, timeout=10):
    """The first true value of `condition()`, which may be async or not."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"{condition!r} was still {value!r} after {timeout} s"
        await asyncio.sleep(_POLL_SECONDS)
