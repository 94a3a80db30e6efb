"""Runs `devicegate` with streams and calls that belong to nobody, to show that the tests of their owners can fail."""

from devicegate_broker import relay
from devicegate_cli.main import main
from devicegate_edge import legacy_sse

if __name__ == "__main__":
    relay._name = lambda request: request.address
    legacy_sse._owner = lambda _: None
    main()
