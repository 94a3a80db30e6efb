"""Runs `devicegate` with each AuthZ counting on its own, to show that the tests of exact limits can fail."""

import os
import sys

COMMAND = [sys.executable, "-P", __file__]


def count_in_each_process():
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

    if "authz" in sys.argv:
        count_in_each_process()
    main()
