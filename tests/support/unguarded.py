"""Runs `devicegate` with one guard switched off, to show that the test of that guard can fail."""

import os
import sys
from pathlib import Path


def command(guard):
    """For `running_gateway(command=...)`."""
    return [sys.executable, "-P", str(Path(__file__)), guard]


def ownership():
    from devicegate_broker.farm.reach import Reach

    Reach.may_reach = lambda *_: True


def device_lease():
    from devicegate_broker.farm.records import DeviceState

    DeviceState.is_free = lambda *_: True


def conversation_ownership():
    from devicegate_broker.assistant import assistant, tool

    assistant.may_reach = tool.may_reach = lambda *_: True


def stream_ownership():
    from devicegate_broker import relay
    from devicegate_edge import legacy_sse

    relay._name = lambda request: request.address
    legacy_sse._owner = lambda _: None


def answer_claim():
    from devicegate_broker.assistant.answering import Answerer

    async def always_first(*_):
        return True

    Answerer._set_answer = always_first


def shared_counting():
    from devicegate.store.interface import Hold, Room
    from devicegate_authz import main

    open_shared, own = main.open_store, f"/{os.getpid()}"

    async def open_store(*arguments):
        store = await open_shared(*arguments)
        charge, commit = store.charge, store.commit
        store.charge = lambda groups: charge([tuple(c._replace(key=c.key + own) for c in group) for group in groups])
        store.commit = lambda steps, replicated=False: commit(
            [s._replace(name=s.name + own) if isinstance(s, Room | Hold) else s for s in steps], replicated
        )
        return store

    main.open_store = open_store


if __name__ == "__main__":
    from devicegate_cli.main import main

    globals()[sys.argv.pop(1)]()
    main()
