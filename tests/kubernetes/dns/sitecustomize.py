"""Stands in for cluster DNS, so that the services keep their real names and TLS checks them. No other name resolves."""

import json
import os
import socket
from pathlib import Path

import uvloop

_getaddrinfo = socket.getaddrinfo
_create_connection = uvloop.Loop.create_connection


def _resolve(host, *arguments, **options):
    known = json.loads(Path(os.environ["CLUSTER_HOSTS"]).read_text())
    addresses = [host] if host.startswith("127.") else known.get(host)
    if not addresses:
        raise socket.gaierror(socket.EAI_NONAME, f"no Service is named {host}")
    return [found for address in addresses for found in _getaddrinfo(address, *arguments, **options)]


async def _resolve_in_loop(_, host, port, **options):
    return _resolve(host, port, **options)


async def _connect(loop, factory, host=None, port=None, **options):
    if host and options.get("ssl"):
        options["server_hostname"] = options.get("server_hostname") or host
    return await _create_connection(loop, factory, host and _resolve(host, port)[0][4][0], port, **options)


socket.getaddrinfo = _resolve
uvloop.Loop.getaddrinfo = _resolve_in_loop
uvloop.Loop.create_connection = _connect
