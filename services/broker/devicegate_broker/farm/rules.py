"""When a session must end, and when a device must rest. No I/O, and the clock is passed in."""

import math

from msgspec.structs import replace

from devicegate.durations import format_duration
from devicegate.settings import Sessions
from devicegate_broker.farm.records import DeviceState, Ending, Session, ended_by_us

MISSED_CHECKS = 6
# After this many failed creates in a row, a device must start a plain session before it gets a caller's.
FAILURES_BEFORE_TRIAL = 2
# A stalled Broker may be late in moving `busy_until` on for a call that is still running.
_LATE_WRITE_SECONDS = 2


def busy_margin(rules: Sessions) -> float:
    """How far `busy_until` is kept ahead. An idle session is reaped up to this much late, and never early."""
    return min(max(min(rules.idle_timeout, rules.max_age) / 8, 0.5), 120)


def worker_timeout(rules: Sessions) -> int:
    """Appium's newCommandTimeout: later than ours, so that it matters only when no Broker is left."""
    return math.ceil(rules.idle_timeout + busy_margin(rules) + min(60, 5 * rules.idle_timeout))


def overlong(rules: Sessions) -> Ending:
    return ended_by_us("max_age", f"The session reached its maximum age of {format_duration(rules.max_age)}.")


def expiry(session: Session, rules: Sessions) -> tuple[float, Ending] | None:
    """When time alone ends a queued or running session, and why."""
    if session.state == "queued":
        why = f"No device came free within {format_duration(rules.queue_timeout)}. Create it again later."
        return session.created_at + rules.queue_timeout, Ending("queue_timeout", "no_device", why)
    if session.state != "running":
        return None
    idle_at = session.busy_until + rules.idle_timeout
    old_at = max(session.started_at + rules.max_age, session.busy_until + _LATE_WRITE_SECONDS)
    if old_at < idle_at:
        return old_at, overlong(rules)
    return idle_at, ended_by_us("idle", f"The session was idle for {format_duration(rules.idle_timeout)}.")


def surely_gone_at(session: Session, rules: Sessions, worker_lists_sessions: bool) -> float:
    """When a worker's session that we could not delete is over anyway, so that its device may be leased again."""
    if session.remote:
        return max(session.ended_at, session.busy_until) + session.worker_timeout
    # The create may still be running. Once it is not, a worker that lists its sessions would have shown it.
    return session.create_sent_at + rules.create_timeout + (0 if worker_lists_sessions else session.worker_timeout)


def set_aside(device: DeviceState, rules: Sessions, now: float) -> DeviceState:
    rest = rules.set_aside * 2 ** min(device.times_set_aside, 5)
    failures = max(device.failures, FAILURES_BEFORE_TRIAL)
    return replace(device, failures=failures, times_set_aside=device.times_set_aside + 1, aside_until=now + rest)
