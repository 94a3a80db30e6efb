"""Passes a tool call to the worker that holds the caller's session."""

import time
from functools import partial

from devicegate.access import APPIUM_ADMIN, ScopeRules
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal, quoted
from devicegate_broker import progress
from devicegate_broker.farm import rules, wiping
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.fleet import Member
from devicegate_broker.farm.inventory import Wanted
from devicegate_broker.farm.records import Session, ended_by_us
from devicegate_broker.owners import Owner
from devicegate_broker.policy.arguments import review_arguments
from devicegate_broker.tools.sessions import require_own_worker
from devicegate_broker.workers.interface import Arguments, OnProgress, SessionLost

# These act on a worker's host, so no setting opens them to callers without `appium:admin`.
HOST_TOOLS = frozenset({"prepare_ios_simulator", "appium_prepare_ios_real_device"})
# A shorter id could also be a word on the screen.
_SHORTEST_REPLACED_ID = 8


class Forwarder:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm

    async def on_session(self, owner: Owner, tool: str, arguments: Arguments, id_arguments: tuple[str, ...]) -> bytes:
        """`id_arguments` are the tool's further arguments that carry a session id."""
        farm, settings = self._farm, self._farm.fleet.settings
        named = arguments.pop("sessionId", None) or next(filter(None, map(arguments.get, id_arguments)), None)
        session = await self._running(owner, named)
        assert session.remote is not None
        member = farm.fleet.member(session.worker)
        if tool not in member.tools and member.offer:
            raise Refusal("unsupported", f"This session's worker does not have the tool {tool}.")
        review_arguments(tool, arguments, owner.tenant, settings.tenants[owner.tenant].app_sources)
        involved = [session]
        for name in id_arguments:
            other = await self._running(owner, arguments[name]) if arguments.get(name) else session
            if other.worker != session.worker or other.remote is None:
                raise Refusal("invalid_argument", "The sessions of one call must be on the same worker.")
            arguments[name] = other.remote.id
            involved.append(other)
        for each in involved:
            farm.activity.begin(each)
        try:
            call = partial(
                member.worker.call,
                tool,
                arguments,
                session.remote,
                settings.sessions.command_timeout,
                _on_progress(involved),
            )
            if tool == "appium_app_lifecycle" and arguments.get("action") == "install":
                async with wiping.installing(farm.ledger, member.worker, session, arguments.get("id", "")):
                    result = await call()
            else:
                result = await call()
        except SessionLost as lost:
            ending = ended_by_us("worker_lost", lost.message)
            await farm.end(session.id, ending)
            raise ending.refusal() from None
        except Refusal as refusal:
            message = _with_our_ids(refusal.message.encode(), involved).decode()
            raise Refusal(refusal.code, message) from None
        finally:
            for each in involved:
                farm.activity.end(each.id)
        # A screenshot's result is our own text and pixels, and large.
        return result if tool == "appium_screenshot" else _with_our_ids(result, involved)

    async def on_worker(self, caller: Identity, tool: str, arguments: Arguments) -> bytes:
        """A tool that takes no session runs on one of the tenant's own workers."""
        farm, settings = self._farm, self._farm.fleet.settings
        member = self._worker_for(caller.tenant, tool, arguments.get("udid"))
        scopes = ScopeRules(settings.auth)
        if tool in HOST_TOOLS or not (scopes.names(tool) or tool.lower() in scopes.public):
            require_own_worker(farm, caller, member.name, tool)
        review_arguments(tool, arguments, caller.tenant, settings.tenants[caller.tenant].app_sources)
        return await member.worker.call(tool, arguments, None, settings.sessions.command_timeout, _on_progress([]))

    async def read_resource(self, caller: Identity, uri: str) -> bytes:
        """What a worker lists is the same for all. What a template names could come from anyone's session."""
        offers = [(member, member.offer) for member in self._members(caller.tenant) if member.offer]
        for member, offer in offers:
            if any(resource["uri"] == uri for resource in offer.resources):
                return await member.worker.read_resource(uri)
        for member, offer in offers:
            # The part before the first variable picks the worker, which matches the rest itself.
            if any(uri.startswith(template["uriTemplate"].partition("{")[0]) for template in offer.templates):
                if ScopeRules(self._farm.fleet.settings.auth).missing(caller, [APPIUM_ADMIN]):
                    raise Refusal("insufficient_scope", f"A resource from a template needs the scope {APPIUM_ADMIN}.")
                require_own_worker(self._farm, caller, member.name, "A resource from a template")
                return await member.worker.read_resource(uri)
        raise Refusal("not_found", f"There is no resource {quoted(uri)}.")

    async def _running(self, owner: Owner, session_id: object) -> Session:
        farm = self._farm
        session = await farm.reach.session(owner, session_id)
        if session.state != "running":
            raise await farm.reach.pending(session)
        limits = farm.fleet.settings.sessions
        if time.time() > session.started_at + limits.max_age:
            raise rules.overlong(limits).refusal()
        if farm.activity.needs_extending(session.busy_until):
            await farm.activity.extend(session.id)
            session = await farm.reach.session(owner, session.id)
        return session

    def _members(self, tenant: str) -> list[Member]:
        """Those that are up come first."""
        fleet = self._farm.fleet
        return sorted(map(fleet.member, fleet.inventory.workers_of[tenant]), key=lambda m: m.problem is not None)

    def _worker_for(self, tenant: str, tool: str, udid: object) -> Member:
        members = [
            member for member in self._members(tenant) if "sessionId" not in member.tools.get(tool, {"sessionId"})
        ]
        if not members:
            raise Refusal("unsupported", f"None of your tenant's workers has the tool {tool}.")
        hosts = self._farm.fleet.inventory.matching(tenant, Wanted(udid=str(udid)[:256])) if udid else []
        return next((member for member in members if any(d.worker == member.name for d in hosts)), members[0])


def _on_progress(sessions: list[Session]) -> OnProgress:
    reporter = progress.current.get()
    if reporter is None:
        return None
    return lambda told: reporter.send(
        message=_with_our_ids(told.message.encode(), sessions).decode(), done=told.progress, total=told.total
    )


def _with_our_ids(text: bytes, sessions: list[Session]) -> bytes:
    for session in sessions:
        if session.remote and len(session.remote.id) >= _SHORTEST_REPLACED_ID:
            text = text.replace(session.remote.id.encode(), session.id.encode())
    return text
