"""Which session a caller means, and whether it is theirs. Every path to a session goes through here."""

from devicegate.refusal import Refusal
from devicegate.store import Delete
from devicegate.store.transaction import read
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.ledger import QUEUE, Ledger, selection_key
from devicegate_broker.farm.records import DELETED, DETACHED, Session
from devicegate_broker.owners import Owner

_LISTED = 20


def _not_yours() -> Refusal:
    return Refusal(
        "not_session_owner", "You have no session with that id. See yours with appium_session_management action=list."
    )


class Reach:
    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self._fleet = fleet
        self._ledger = ledger

    def may_reach(self, caller: Owner, session: Session) -> bool:
        if session.owner == caller:
            return True
        return session.owner.tenant == caller.tenant and not self._fleet.settings.auth.enforce_ownership

    async def session(self, caller: Owner, session_id: object) -> Session:
        """A live session. A foreign id and an unknown one get the same answer."""
        if not session_id:
            return await self._implied(caller)
        if not isinstance(session_id, str) or len(session_id) > 128:
            raise _not_yours()
        session = self._ledger.cached(session_id) or await self._ledger.get(session_id.strip().lower())
        if session is None or not self.may_reach(caller, session):
            raise _not_yours()
        if session.ending is None:
            return session
        raise _not_yours() if session.ending in (DELETED, DETACHED) else session.ending.refusal()

    async def listed(self, caller: Owner, limit: int = -1) -> list[Session]:
        return await self._ledger.live(caller if self._fleet.settings.auth.enforce_ownership else caller.tenant, limit)

    async def selected(self, caller: Owner) -> str | None:
        return await read(self._ledger.store, selection_key(caller), str)

    async def pending(self, session: Session) -> Refusal:
        place = ""
        if session.state == "queued":
            waiting = {member for member, _ in await self._ledger.store.members(QUEUE, session.created_at)}
            ahead = waiting.intersection(await self._ledger.live_ids(session.owner.tenant)) - {session.id}
            place = f" position={len(ahead) + 1}"
        return Refusal(
            "pending",
            f"The session is not ready: sessionId={session.id} state={session.state}{place}. Do not create another. "
            "Call appium_session_management with this sessionId: action=select waits, action=delete gives up.",
        )

    async def _implied(self, caller: Owner) -> Session:
        """Never cached: after a `select` on another replica, a stale answer would act on the wrong device."""
        if selected := await self.selected(caller):
            try:
                return await self.session(caller, selected)
            except Refusal as refusal:
                if refusal.code == "unavailable":
                    raise
                # They meant that one, so they hear what became of it before any other session stands in.
                await self._ledger.store.commit([Delete(selection_key(caller))])
                if refusal.code != "not_session_owner":
                    raise
        ids = await self._ledger.live_ids(caller, _LISTED + 1)
        if len(ids) > 1:
            shown = ", ".join(ids[:_LISTED]) + (", …" if len(ids) > _LISTED else "")
            raise Refusal(
                "invalid_argument",
                f"You have several sessions: {shown}. Give sessionId, or choose one with "
                "appium_session_management action=select.",
            )
        if meant := ids[0] if ids else await self._ledger.last_ended(caller):
            return await self.session(caller, meant)
        raise Refusal("no_session", "You have no session. Start one with appium_session_management action=create.")
