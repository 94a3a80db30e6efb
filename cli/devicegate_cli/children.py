"""Child processes that `up` keeps running."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from devicegate.errors import StartupError

log = logging.getLogger(__name__)

_STOP_SECONDS = 10
_STEADY_SECONDS = 10


class Child:
    def __init__(
        self, name: str, argv: Sequence[str], environment: Mapping[str, str], output: IO[bytes] | None = None
    ) -> None:
        self.name = name
        self._argv = argv
        self._environment = environment
        self._output = output
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        try:
            # Its own process group: Ctrl-C reaches only us, and we stop the children in the right order.
            self._process = await asyncio.create_subprocess_exec(
                *self._argv,
                env=self._environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=self._output or sys.stderr,
                stderr=self._output,
                start_new_session=True,
            )
        except OSError as error:
            raise StartupError(f"cannot start {self.name}: {self._argv[0]}: {error.strerror}") from None

    def require_alive(self) -> None:
        if self._process and self._process.returncode is not None:
            where = f"; see {self._output.name}" if self._output else ""
            raise StartupError(f"{self.name} stopped with status {self._process.returncode} before it was ready{where}")

    async def keep_running(self) -> None:
        pause = 0.0
        while self._process:
            began = time.monotonic()
            status = await self._process.wait()
            self._signal(signal.SIGKILL)
            log.warning("%s stopped with status %s, and is started again", self.name, status)
            pause = 0 if time.monotonic() - began > _STEADY_SECONDS else min(2 * pause + 0.1, 10)
            await asyncio.sleep(pause)
            await self.start()

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            self._signal(signal.SIGTERM)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _STOP_SECONDS)
            self._signal(signal.SIGKILL)
            await self._process.wait()

    def _signal(self, number: int) -> None:
        """To the whole group, because `npx` runs the real program as a child of its own."""
        with suppress(ProcessLookupError, PermissionError):
            if self._process:
                os.killpg(self._process.pid, number)
