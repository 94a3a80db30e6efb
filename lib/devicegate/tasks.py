"""Background work on the event loop."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from devicegate.refusal import Refusal

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger(__name__)


class Tasks:
    """Holds tasks that nobody awaits, and logs the ones that fail."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(self, work: Callable[[], Awaitable[object]], pause: Callable[[], float]) -> asyncio.Task[None]:
        """Run `work` until cancelled. A failure is logged when it first appears, and does not end the loop."""

        async def loop() -> None:
            last = ""
            while True:
                try:
                    await work()
                    last = ""
                except Exception as error:
                    if str(error) != last:
                        _report(error)
                    last = str(error)
                await asyncio.sleep(pause())

        return self.spawn(loop())

    async def finish(self, within: float) -> None:
        """Wait for the tasks, and for those that they start, then cancel the rest."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within):
                while self._running:
                    await asyncio.wait(self._running)
        await self.cancel()

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # Before Python 3.12, a library's `wait_for` can swallow a cancellation, so it is repeated.
            await asyncio.wait(self._running, timeout=0.1)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _report(error)


def _report(error: BaseException) -> None:
    if isinstance(error, Refusal):
        log.warning("Background work was put off: %s", error)
    else:
        log.error("Background work failed", exc_info=error)


class Batcher(Generic[T, R]):
    """Turns the single requests of one turn of the event loop into one call. It never waits for more."""

    def __init__(self, run: Callable[[list[T]], Awaitable[list[R]]]) -> None:
        self._run = run
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._tasks = Tasks()

    def submit(self, item: T) -> asyncio.Future[R]:
        if not self._waiting:
            self._tasks.spawn(self._flush())
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        return future

    async def _flush(self) -> None:
        batch, self._waiting = self._waiting, []
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)


async def wait_event(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
