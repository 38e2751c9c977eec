"""Where Resque keeps things in Redis."""

from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from redis import Redis
from redis.client import NEVER_DECODE

from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.queues.text import some


def connect(url: str) -> Redis:
    """A client for a Redis URL or HOST:PORT. Messages never repeat the URL, which may hold a password."""
    url = url.strip()
    if "://" not in url:
        url = f"redis://{url}"
    try:
        parts = urlsplit(url)
        # redis-py would quietly use localhost, or database 0.
        if parts.scheme == "unix" or (parts.hostname and (parts.path.strip("/") or "0").isdecimal()):
            client: Redis = Redis.from_url(url, socket_connect_timeout=10, socket_timeout=60)
            client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
            return client
    except (ValueError, TypeError):
        pass
    raise Refused(
        "the Redis URL must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... or "
        "unix:///PATH, with only options that redis-py knows; percent-encode / ? # in a password"
    )


class Resque:
    def __init__(self, client: Redis, namespace: str) -> None:
        self._client = client
        self.namespace = namespace.strip().removesuffix(":")
        self._prefix = f"{self.namespace}:" if self.namespace else ""
        self.names_key = f"{self._prefix}queues"

    def call(self, *command: str | bytes | int) -> Any:
        """Replies stay bytes even if the caller's client decodes them, since a payload need not be text."""
        return self._client.execute_command(*command, **{NEVER_DECODE: True})  # type: ignore[no-untyped-call]

    def key(self, queue: str) -> str:
        return f"{self._prefix}queue:{queue}"

    def _members(self, key: str) -> list[str]:
        return sorted(member.decode(errors="replace") for member in self.call("SMEMBERS", key))

    def names(self) -> list[str]:
        return self._members(self.names_key)

    def length(self, queue: str) -> int:
        return int(self.call("LLEN", self.key(queue)))

    def has_worker(self, queue: str) -> bool:
        # A worker's id is HOST:PID:QUEUE,QUEUE, and a queue's name may hold colons or be a glob.
        ids = self._members(f"{self._prefix}workers")
        return any(fnmatchcase(queue, glob) for id_ in ids for glob in id_.split(":", 2)[-1].split(","))

    def source(self, name: str) -> str:
        names = self.names()
        for queue in (name, name.strip()):
            if queue in names or (queue.isprintable() and self.length(queue)):
                return queue
        known = f"it has {some(names)}" if names else "it has none: check the Redis URL and the namespace"
        raise Refused(f"no queue {name!r} in the namespace {self.namespace!r}; {known}")

    def target(self, name: str, source: str) -> str:
        queue = name.strip()
        if queue == source.strip():
            raise Refused(f"the source and the target are the same queue, {queue!r}")
        if queue.startswith(self.key("")):
            raise Refused(f"{queue!r} is a Redis key; name the queue without {self.key('')!r}")
        if not queue or not queue.isprintable() or "," in queue or "*" in queue:
            raise Refused(f"the target must be one queue's name, without commas or *, not {queue!r}")
        # Fails if the key holds something other than a list, which a dry run should find too.
        self.length(queue)
        return queue
