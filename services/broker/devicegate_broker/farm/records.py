"""What the store holds about sessions and devices.

A session goes admitting → queued → starting → running → ending → ended, and may leave for `ending` from any
state. It holds its device from `starting` until `ended`, and only the commit that ends it frees the device.
"""

from typing import Any, Literal

import msgspec

from devicegate.refusal import Code, Refusal
from devicegate_broker.farm.inventory import Wanted
from devicegate_broker.owners import Owner
from devicegate_broker.workers.interface import SESSION_TOOL, Remote

State = Literal["admitting", "queued", "starting", "running", "ending", "ended"]


class Order(msgspec.Struct, frozen=True, omit_defaults=True):
    """What to ask the worker for. It may hold a signed URL, so it is dropped once the create is over."""

    capabilities: dict[str, Any] = {}
    tool: str = SESSION_TOOL
    arguments: dict[str, Any] | None = None


class Ending(msgspec.Struct, frozen=True):
    # A fixed word, such as `deleted`, `idle` or `worker_down`.
    cause: str
    code: Code
    message: str

    def refusal(self) -> Refusal:
        return Refusal(self.code, self.message)


DELETED = Ending("deleted", "session_ended", "The session was deleted.")
DETACHED = Ending("detached", "session_ended", "The session was detached.")
ABANDONED = Ending("abandoned", "unavailable", "The create was withdrawn before it was answered. Create it again.")
CUT_SHORT = Ending(
    "create_unknown", "outcome_unknown", "The create was cut short. Anything it started is cleaned up; create it again."
)


def ended_by_us(cause: str, why: str) -> Ending:
    return Ending(cause, "session_ended", f"{why} Create a new session.")


class Session(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    owner: Owner
    state: State
    created_at: float
    wanted: Wanted
    order: Order | None = None
    # Whether the caller has been given the id. Until then it lives only while its create is waiting.
    told: bool = False
    attached: bool = False
    device: str = ""
    device_name: str = ""
    worker: str = ""
    remote: Remote | None = None
    # Set from before a create is sent until its answer is stored: the worker may have a session we do not know.
    create_sent_at: float = 0
    # Appium's own timeout for this session, after which it is gone even if we could not delete it.
    worker_timeout: float = 0
    leased_at: float = 0
    started_at: float = 0
    # Kept ahead of the clock while calls run, so that the store is written only now and then.
    busy_until: float = 0
    ending: Ending | None = None
    ended_at: float = 0
    quota_released: bool = False

    @property
    def live(self) -> bool:
        return self.ending is None


class Owed(msgspec.Struct, frozen=True, omit_defaults=True):
    """A wipe that is still to be done."""

    # None when more than one owner has had the device since its last wipe.
    owner: Owner | None
    apps: tuple[str, ...] = ()
    # The apps from before the first install. Any other was installed through us.
    baseline: tuple[str, ...] | None = None
    # Installs that have not answered.
    installing: int = 0


class DeviceState(msgspec.Struct, frozen=True, omit_defaults=True):
    holder: str = ""
    drained: bool = False
    # Creates that have failed in a row.
    failures: int = 0
    times_set_aside: int = 0
    aside_until: float = 0
    owed: Owed | None = None

    def is_free(self, now: float) -> bool:
        return not self.holder and not self.drained and self.aside_until <= now
