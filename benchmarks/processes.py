"""The programs that a run starts, other than the gateway."""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import BenchmarkError
from tests.support.programs import free_port

HERE = Path(__file__).parent
_START_SECONDS = 120
_INSTALL_SECONDS = 600


class Upstream(NamedTuple):
    webdriver_url: str
    mcp_url: str
    pid: int


@contextmanager
def running(*argv: str | Path, env: dict[str, str] | None = None) -> Iterator[int]:
    """The process's id, once it has printed `ready`."""
    with subprocess.Popen(argv, cwd=HERE.parent, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            if not select.select([process.stdout], [], [], _START_SECONDS)[0] or not process.stdout.readline():
                raise BenchmarkError(f"{' '.join(map(str, argv[:3]))} did not start.")
            yield process.pid
        finally:
            process.kill()


@contextmanager
def running_upstream() -> Iterator[Upstream]:
    port = free_port()
    with running(sys.executable, "-m", "benchmarks.upstream", str(port)) as pid:
        yield Upstream(f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/mcp", pid)


def peer_python() -> Path:
    """The interpreter of the peer's virtual environment, which is made again when its requirements change."""
    wanted, folder = HERE / "requirements.txt", HERE.parent / ".tools" / "fastmcp"
    python, installed = folder / "bin" / "python", folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing the peer in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True, timeout=_INSTALL_SECONDS)
        install = [str(python), "-m", "pip", "install", "--quiet", "-r", str(wanted)]
        subprocess.run(install, check=True, stdout=sys.stderr, timeout=_INSTALL_SECONDS)
        installed.write_text(wanted.read_text())
    return python
