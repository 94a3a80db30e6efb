"""Whose a session or a conversation is."""

from typing import Self

import msgspec

from devicegate.access import owner_key
from devicegate.common.v1.common_pb2 import Identity


class Owner(msgspec.Struct, frozen=True, gc=False):
    tenant: str
    issuer: str
    subject: str

    @classmethod
    def of(cls, caller: Identity) -> Self:
        return cls(caller.tenant, caller.issuer, caller.subject)

    @property
    def key(self) -> str:
        return owner_key(self.tenant, self.issuer, self.subject)

    def identity(self) -> Identity:
        return Identity(tenant=self.tenant, issuer=self.issuer, subject=self.subject)
