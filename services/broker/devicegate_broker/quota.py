"""The Broker's holds on AuthZ's quotas. Both calls may be repeated."""

from devicegate.authz.v1.authz_pb2 import Hold, ReleaseQuotaRequest, ReserveQuotaRequest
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
