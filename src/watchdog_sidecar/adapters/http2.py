"""HTTP/2 has no `Connection: close`. A client takes its next requests elsewhere only when it gets GOAWAY."""

from functools import wraps
from typing import Any
from weakref import WeakSet

# The first GOAWAY of a graceful shutdown (RFC 9113, section 6.8): it names the highest stream there can be, so requests
# that are on their way are still served. It bypasses the h2 library, which sends nothing after its own GOAWAY.
GOAWAY = bytes.fromhex("000008 07 00 00000000 7fffffff 00000000")  # length, type, flags, stream; last stream, no error


def track(connection_class: Any) -> "WeakSet[Any]":
    """The instances of a server's class that are made from now on."""
    connections: WeakSet[Any] = WeakSet()
    stock_init = connection_class.__init__

    @wraps(stock_init)
    def init(connection: Any, *arguments: Any, **keywords: Any) -> None:
        stock_init(connection, *arguments, **keywords)
        connections.add(connection)

    connection_class.__init__ = init
    return connections
