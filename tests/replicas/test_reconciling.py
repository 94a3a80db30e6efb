"""A hold whose record a fail-over has lost does not count for ever."""

from devicegate.authz.v1.authz_pb2 import Hold
from devicegate.common.v1.common_pb2 import Identity
from devicegate.settings import Settings
from devicegate.store.sqlite import SqliteStore
from devicegate_authz.quotas import Quotas
from tests.support.gateway import key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually


async def test_holds_without_a_record_are_released_and_others_stay():
    with simulated_phones(3) as phones:
        settings = {"auth": {"apiKeys": [key_record("ann")], "maxSessions": 2}, "workers": [phones.worker()]}
        with running_gateway(settings | {"sessions": {"healthInterval": "200ms"}}) as gateway:
            ann, store = gateway.caller("ann"), SqliteStore(gateway.state_dir)
            quotas, owner = Quotas(store), Identity(tenant="default", subject="ann")
            session = await ann.open()
            for resource in ("sessions", "turns"):
                await quotas.reserve(Settings(), "broker", Hold(resource=resource, name="lost"), owner, 0)

            async def reconciled():
                return list(await quotas.lasting("sessions")) == [session] and not await quotas.lasting("turns")

            await eventually(reconciled, 30)
            await ann.open()
            assert (await ann.create()).code == "quota_exceeded"
            await store.close()
