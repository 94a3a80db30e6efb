import json

import pytest

from devicegate.authz.v1.authz_pb2 import CheckRequest
from devicegate.refusal import Refusal
from devicegate.settings.load import parse
from devicegate.store import open_store
from devicegate_authz.decider import Decider


class Deciding(Decider):
    async def who(self, credential):
        return (await self.authenticate(credential)).identity

    async def refusal(self, credential, action="appium_gesture", **more):
        request = CheckRequest(credential=credential, action=action, **more)
        try:
            await self.authorize(await self.identify(request), request)
        except Refusal as refusal:
            return refusal
        return None

    async def verdict(self, *arguments, **more):
        refusal = await self.refusal(*arguments, **more)
        return refusal.code if refusal else "ok"


@pytest.fixture
async def store(tmp_path):
    store = await open_store(parse(b"", {}), tmp_path)
    yield store
    await store.close()


@pytest.fixture
def decider(store):
    """Each call gives another replica on the same store."""

    def make(tenants=None, env=None, **auth):
        return Deciding(parse(json.dumps({"auth": auth, "tenants": tenants}).encode(), env or {}), store)

    return make
