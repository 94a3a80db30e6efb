"""The Broker's holds on AuthZ's quotas. Each call may be repeated."""

from collections.abc import Awaitable, Callable, Container

from devicegate.authz.v1.authz_pb2 import Hold, ReleaseQuotaRequest, ReserveQuotaRequest
from devicegate.authz.v1.holds_pb2 import ListHoldsRequest
from devicegate.authz.v1.holds_pb2_grpc import HoldServiceStub
from devicegate.logs import request_id
from devicegate.rpc.authz import InternalAuthz
from devicegate_broker.owners import Owner


class Quota:
    def __init__(self, authz: InternalAuthz, resource: str) -> None:
        self._authz = authz
        self._resource = resource

    async def reserve(self, name: str, owner: Owner) -> None:
        hold = Hold(resource=self._resource, name=name)
        request = ReserveQuotaRequest(hold=hold, owner=owner.identity(), request_id=request_id.get())
        await self._authz.ask("ReserveQuota", request)

    async def release(self, name: str, owner: Owner) -> None:
        hold = Hold(resource=self._resource, name=name)
        await self._authz.ask("ReleaseQuota", ReleaseQuotaRequest(hold=hold, owner=owner.identity()))

    async def reconcile(self, recorded: Callable[[], Awaitable[Container[str]]]) -> None:
        """Releases holds that have no record, as a store that lost its last writes can leave.

        A record is written before its hold, so reading the holds first cannot catch one that is in the making.
        """
        listed = await self._authz.ask("ListHolds", ListHoldsRequest(resource=self._resource), HoldServiceStub)
        names = await recorded()
        for name, owner in listed.owners.items():
            if name not in names:
                await self.release(name, Owner.of(owner))
