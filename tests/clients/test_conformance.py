"""The official conformance suite. What it may fail is the table in docs/clients.md, and nothing else."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from tests.support.gateway import key_of
from tests.support.programs import eventually, free_port, require

MANUAL = Path(__file__).parents[2] / "docs" / "clients.md"


def excused():
    """Patterns of `scenario` or `scenario:check`."""
    table = MANUAL.read_text().partition("| Not passed | Why |")[2]
    return [name for cell in re.findall(r"^\|(.+?)\|", table, re.MULTILINE) for name in re.findall("`(.+?)`", cell)]


@asynccontextmanager
async def adding_key(port, key):
    """The suite cannot send a credential. This relay adds the header, and leaves every other byte alone."""

    async def copy(reader, writer, line_end):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data.replace(b" HTTP/1.1\r\n", line_end))
        writer.close()

    async def relay(reader, writer):
        from_edge, to_edge = await asyncio.open_connection("127.0.0.1", port)
        with_key = f" HTTP/1.1\r\nAuthorization: Bearer {key}\r\n".encode()
        await asyncio.gather(copy(reader, to_edge, with_key), copy(from_edge, writer, b" HTTP/1.1\r\n"))

    async with await asyncio.start_server(relay, "127.0.0.1", own := free_port()):
        yield f"http://127.0.0.1:{own}/mcp"


async def run_suite(url, revision, folder):
    """Every check, by `scenario:check`."""
    options = ["--url", url, "--suite", "all", "--spec-version", revision, "--output-dir", folder]
    suite = await asyncio.create_subprocess_exec(require("conformance"), "server", *options)
    try:
        await asyncio.wait_for(suite.wait(), 100)
    finally:
        with suppress(ProcessLookupError):
            suite.kill()
    return [
        (re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", file.parent.name)[1] + ":" + check["id"], check)
        for file in folder.glob("*/checks.json")
        for check in json.loads(file.read_text())
    ]


async def test_only_what_the_manual_lists_fails(gateway, tmp_path):
    async def offered():
        return "test_simple_text" in await gateway.caller("suite").tools()

    await eventually(offered, 30)
    checks = []
    async with adding_key(gateway.edge.port, key_of("suite")) as url:
        for revision in ("2025-11-25", "2026-07-28"):
            checks += (ran := await run_suite(url, revision, tmp_path / revision))
            assert any(name.startswith("tools-call-image:") and check["status"] == "SUCCESS" for name, check in ran)

    failed = {name: check.get("errorMessage") for name, check in checks if check["status"] == "FAILURE"}
    covered = {
        pattern: [name for name in failed if fnmatch(name, pattern) or fnmatch(name, f"{pattern}:*")]
        for pattern in excused()
    }
    unexcused = sorted(failed.keys() - {name for names in covered.values() for name in names})
    assert not unexcused, "\n".join(f"{name}: {failed[name]}" for name in unexcused)
    assert not [pattern for pattern, names in covered.items() if not names], "these pass, so take them off the list"
