"""What the Broker needs from a worker. Ownership, leasing, quota and argument policy sit above this."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from devicegate.refusal import Refusal

Arguments = dict[str, Any]

SESSION_TOOL = "appium_session_management"
# The capability that carries our session id, so that a session whose create was cut short can be found again.
MARKER = "devicegate:session"


class NotSent(Refusal):
    """The worker could not be reached, so nothing happened."""

    def __init__(self, worker: str, cause: str) -> None:
        super().__init__("unavailable", f"Worker '{worker}' cannot be reached ({cause}). Nothing was done; try again.")


class FateUnknown(Refusal):
    """The request went out and no usable answer came back. It must not be repeated."""

    def __init__(self, worker: str, cause: str) -> None:
        super().__init__(
            "outcome_unknown",
            f"Worker '{worker}' did not answer ({cause}), so the action may or may not have happened. "
            "Look at the device before repeating it.",
        )


class SessionLost(Refusal):
    """The worker no longer has the session."""

    def __init__(self, hint: str = "") -> None:
        super().__init__("session_ended", f"The worker lost the session.{hint}")


class Remote(msgspec.Struct, frozen=True):
    """A session as its worker knows it."""

    id: str
    # `android`, `ios`, or another platformName in lower case.
    platform: str
    # The id of the app that the create installed, if the worker said.
    app_id: str = ""


class Launch(NamedTuple):
    # Final W3C capabilities: checked, prefixed, with platformName, and with MARKER.
    capabilities: dict[str, Any]
    timeout: float
    # Set when the operator has named another appium-mcp tool that creates sessions.
    tool: str = SESSION_TOOL
    arguments: Arguments | None = None


class Progress(msgspec.Struct):
    progress: float
    total: float | None = None
    message: str = ""


OnProgress = Callable[[Progress], None] | None


class Offer(msgspec.Struct):
    """MCP definitions of tools, resources and resource templates."""

    tools: list[dict[str, Any]]
    resources: list[dict[str, Any]]
    templates: list[dict[str, Any]] = []


class Worker(Protocol):
    """Every method raises only `Refusal`. No message holds a worker's address, login or stack trace.

    Nothing that acts is sent twice. The caller replaces the worker's session id in results and messages.
    """

    async def ping(self) -> None:
        """Return within a few seconds if the worker can take work."""

    async def offer(self) -> Offer:
        """What it serves. The session tool and `select_device` may be in it: the Broker ignores them."""

    async def create(self, launch: Launch) -> Remote:
        """Start a session. After any refusal but `FateUnknown`, no session was left behind."""

    async def attach(self, remote_id: str, platform: str) -> tuple[Remote, dict[str, Any]]:
        """Take up a session that someone else started. Also gives its capabilities, as far as they are known."""

    async def detach(self, remote: Remote) -> None:
        """Forget an attached session and leave it running."""

    async def delete(self, remote: Remote) -> None:
        """End a session. It is no error if the session is already gone."""

    async def call(
        self, tool: str, arguments: Arguments, remote: Remote | None, timeout: float, on_progress: OnProgress = None
    ) -> bytes:
        """Run a tool and give its MCP result as a JSON object. A failed tool is a `Refusal`, not `isError`.

        `arguments` are converted by schema, have passed policy, and hold no `sessionId`.
        """

    async def apps(self, remote: Remote) -> list[str]:
        """The ids of the apps on the phone. This and the next two refuse as `unsupported` what the driver lacks."""

    async def remove_app(self, remote: Remote, app_id: str) -> None:
        """It is no error if the app is not there."""

    async def clear_clipboard(self, remote: Remote) -> None: ...

    async def read_resource(self, uri: str) -> bytes:
        """The MCP result of reading an offered resource, or one that an offered template names."""

    async def exists(self, remote: Remote) -> bool:
        """Whether it still has the session. Does nothing on the device."""

    async def find(self, marker: str) -> list[Remote] | None:
        """Sessions whose MARKER capability has this value, or None if the worker cannot list sessions."""

    async def close(self) -> None:
        """Drop connections, and leave every device session running."""
