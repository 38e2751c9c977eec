"""From a URL to a Redis client. Messages never repeat the URL, which may hold a password."""

from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from redis import ConnectionError, Redis, RedisError, ResponseError, Sentinel
from redis.connection import parse_url

from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.text import some

_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 5}  # the URL's own options win
_SENTINEL_PORT = 26379
_SENTINEL_URL = "redis+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST...]/MASTER[/DB]"


def connect(url: str) -> Redis:
    """A client for a Redis URL or HOST:PORT."""
    url = url.strip()
    if "://" not in url:
        url = f"redis://{url}"
    try:
        parts = urlsplit(url)
        return _through_sentinels(parts) if parts.scheme.endswith("+sentinel") else _direct(url, parts)
    except (ValueError, TypeError):
        raise Refused(
            "the Redis URL must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://..., unix:///PATH or "
            f"{_SENTINEL_URL}, with only options that redis-py knows; percent-encode / ? # in a password"
        ) from None


def refuse_sentinel(client: Redis) -> None:
    """If a Sentinel was taken for Redis itself, say how to go through it."""
    with suppress(ResponseError):
        masters = _masters(client)
        raise Refused(f"that is a Sentinel: use {_SENTINEL_URL}. Its masters: {some(masters) or 'none'}")


def _direct(url: str, parts: SplitResult) -> Redis:
    if parts.scheme != "unix":
        _check(parts.hostname, parts.path)
    return _tried(Redis.from_url(url, **_TIMEOUTS))


def _through_sentinels(parts: SplitResult) -> Redis:
    login, _, hosts = parts.netloc.rpartition("@")
    master, _, database = parts.path.strip("/").partition("/")
    scheme = parts.scheme.removesuffix("+sentinel")
    addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    for address in addresses:
        _check(address.hostname, database)
    if not master or scheme not in ("redis", "rediss"):
        raise ValueError("no master, or an unknown scheme")

    # redis-py has no URL for Sentinel, but can read the rest as if it were the master's.
    options: dict[str, Any] = _TIMEOUTS | parse_url(f"{scheme}://{login}@/{database}?{parts.query}")  # type: ignore[no-untyped-call]
    if options.pop("connection_class", None):
        options["ssl"] = True
    for_sentinels = {name: value for name, value in options.items() if name.startswith(("ssl", "socket_"))}
    for name in ("username", "password"):
        for_sentinels[name] = options.pop(f"sentinel_{name}", None)
    sentinels = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=for_sentinels,
    )
    _require_master(sentinels.sentinels, unquote(master))
    return _tried(sentinels.master_for(unquote(master), **options))


def _require_master(sentinels: list[Redis], master: str) -> None:
    """Raise an error that says why no Sentinel names the master. redis-py's own error gives no cause."""
    causes = []
    for sentinel in sentinels:
        try:
            masters = _masters(sentinel)
        except RedisError as error:
            causes.append(str(error))
            continue
        if master in masters:
            return
        causes.append(f"one has only {some(masters) or 'no masters'}")
    raise ConnectionError(
        f"no Sentinel names the master {master!r}: {'; '.join(causes)}. "
        "A Sentinel's own login goes in ?sentinel_username= and ?sentinel_password="
    )


def _masters(sentinel: Redis) -> list[str]:
    return sorted(map(str, sentinel.sentinel_masters()))


def _check(host: str | None, database: str) -> None:
    # redis-py would quietly use localhost, or database 0.
    if not host or not (database.strip("/") or "0").isdecimal():
        raise ValueError("no host, or no number for a database")


def _tried(client: Redis) -> Redis:
    """Build one connection object now, since redis-py rejects unknown options only at that point."""
    client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
    return client
