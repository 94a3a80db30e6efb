"""Runs `devicegate` with one guard switched off, to show that the test of that guard can fail."""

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


def answer_claim():
    from devicegate_broker.assistant.answering import Answerer

    async def always_first(*_):
        return True

    Answerer._set_answer = always_first


if __name__ == "__main__":
    from devicegate_cli.main import main

    globals()[sys.argv.pop(1)]()
    main()
