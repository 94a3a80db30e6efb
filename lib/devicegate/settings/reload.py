"""Follows the settings file while a service runs."""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path

from devicegate.errors import StartupError
from devicegate.settings.load import parse, read_file
from devicegate.settings.root import Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_NEED_A_RESTART = ("grpc", "store")


class LiveSettings:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._loaded = self._last_seen = self._stamp()
        self.current = parse(read_file(path), os.environ, str(path or "settings"))
        # Each takes the new settings whole, or raises `StartupError` and changes nothing.
        self.listeners: list[Callable[[Settings], object]] = []
        self.stale = False

    async def poll(self) -> None:
        """The file must look the same twice running, because an editor may still be writing it."""
        stamp, previous = self._stamp(), self._last_seen
        self._last_seen = stamp
        if stamp == self._loaded or stamp != previous:
            return
        self._loaded = stamp
        try:
            content = read_file(self._path)
            if not content.strip():
                raise StartupError(f"{self._path} is empty")
            fresh = await asyncio.to_thread(parse, content, os.environ, str(self._path))
            for listener in self.listeners:
                listener(fresh)
        except StartupError as error:
            self.stale = True
            log.error("The settings were not reloaded, and the last good ones stay: %s", error)
            return
        for name in _NEED_A_RESTART:
            if getattr(fresh, name) != getattr(self.current, name):
                log.warning("The setting %s takes effect only at a restart.", name)
        self.current, self.stale = fresh, False
        log.info("The settings were reloaded.")

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
