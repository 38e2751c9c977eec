"""Where Resque keeps things in Redis."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from redis import Redis, ResponseError
from redis.client import NEVER_DECODE
from redis.exceptions import NoPermissionError

from watchdog_sidecar.queues.connection import refuse_sentinel
from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.text import some


class Resque:
    def __init__(self, client: Redis, namespace: str) -> None:
        self.client = client
        self.namespace = namespace.strip().removesuffix(":")
        self._prefix = f"{self.namespace}:" if self.namespace else ""
        self.names_key = f"{self._prefix}queues"

    def call(self, command: str, *words: str | bytes | int, keys: Sequence[str] = ()) -> Any:
        """Replies stay bytes even if the caller's client decodes them, since a payload need not be text.

        `keys` are the keys to name in an error message. Give them when the command's first word is not its only key.
        """
        try:
            encoded = (word.encode(errors="surrogateescape") if isinstance(word, str) else word for word in words)
            return self.client.execute_command(command, *encoded, **{NEVER_DECODE: True})  # type: ignore[no-untyped-call]
        except NoPermissionError as error:  # Redis does not always say which command or key
            on = ", ".join(keys) or str(words[0])
            raise NoPermissionError(f"this user may not run {command} on {on}: {error}") from None
        except ResponseError as error:
            if str(error).startswith("unknown command"):
                refuse_sentinel(self.client)
                raise ResponseError(f"this server has no {command} command") from None
            raise

    def key(self, queue: str) -> str:
        return f"{self._prefix}queue:{queue}"

    def _members(self, key: str) -> list[str]:
        return sorted(member.decode(errors="surrogateescape") for member in self.call("SMEMBERS", key))

    def names(self) -> list[str]:
        return self._members(self.names_key)

    def length(self, queue: str) -> int:
        try:
            return int(self.call("LLEN", self.key(queue)))
        except ResponseError as error:
            if str(error).startswith("WRONGTYPE"):
                raise Refused(f"{queue!r} cannot be a queue: the key {self.key(queue)!r} holds no list") from None
            raise

    def has_worker(self, queue: str) -> bool:
        # A worker's id is HOST:PID:QUEUE,QUEUE, and a queue's name may hold colons.
        return any(_reads(id_.split(":", 2)[-1].split(","), queue) for id_ in self._members(f"{self._prefix}workers"))

    def source(self, name: str) -> str:
        names = self.names()
        for queue in (name, name.strip()):
            if (queue.isprintable() and self.length(queue)) or queue in names:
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


def _reads(globs: list[str], queue: str) -> bool:
    """`*,!mail` means every queue but mail."""
    skipped = any(fnmatchcase(queue, glob[1:]) for glob in globs if glob.startswith("!"))
    return not skipped and any(fnmatchcase(queue, glob) for glob in globs)
