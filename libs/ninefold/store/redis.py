"""The store of a cluster: a Redis hash for each table, under `ninefold:PARTY:`, so that parties can share a server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from ninefold.errors import InputError, Unavailable
from ninefold.spec.settings import RedisSettings
from ninefold.store.base import ANY, Write

_CALL_SECONDS = 8
_CLOSE_SECONDS = 2
_CONNECTIONS = 16

# KEYS holds each write's hash. ARGV holds five values for each: field, check, expected value, action, new value.
_COMMIT = """
for i, hash in ipairs(KEYS) do
    local field, check, expected = unpack(ARGV, 5 * i - 4, 5 * i - 2)
    if check ~= 'any' and redis.call('HGET', hash, field) ~= (check == 'holds' and expected) then
        return 0
    end
end
for i, hash in ipairs(KEYS) do
    local field, _, _, action, value = unpack(ARGV, 5 * i - 4, 5 * i)
    if action == 'set' then
        redis.call('HSET', hash, field, value)
    else
        redis.call('HDEL', hash, field)
    end
end
return 1
"""


class RedisStore:
    def __init__(self, settings: RedisSettings, party: str) -> None:
        self._prefix = f"ninefold:{party}:"
        self._pool = _pool(settings.url)
        self._redis: Any = Redis(connection_pool=self._pool)  # its annotations mix the blocking client with this one
        self._commit = self._redis.register_script(_COMMIT)
        self._closed = False

    async def get(self, table: str, key: str) -> bytes | None:
        async with self._calling():
            value: bytes | None = await self._redis.hget(self._prefix + table, key)
        return value

    async def scan(self, table: str) -> dict[str, bytes]:
        async with self._calling():
            entries = await self._redis.hgetall(self._prefix + table)
        return {key.decode(): value for key, value in entries.items()}

    async def commit(self, *writes: Write) -> bool:
        hashes = [self._prefix + write.table for write in writes]
        async with self._calling():
            return bool(await self._commit(hashes, [each for write in writes for each in _arguments(write)]))

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(RedisError, OSError):
            await asyncio.wait_for(self._pool.disconnect(), _CLOSE_SECONDS)

    @contextlib.asynccontextmanager
    async def _calling(self) -> AsyncIterator[None]:
        if self._closed:
            raise Unavailable("The connection to Redis has been closed.")
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                yield
        except (RedisError, OSError) as error:
            options = self._pool.connection_kwargs
            place = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
            reason = str(error).rstrip(".") or f"no answer in {_CALL_SECONDS} seconds"
            if options.get("password"):
                reason = reason.replace(options["password"], "***")  # an old server quotes a command that it refuses
            raise Unavailable(
                f"Redis at {place} cannot be used ({reason}). Check that it is running, and `url` under [redis]."
            ) from None


def _pool(url: str) -> BlockingConnectionPool:
    with contextlib.suppress(ValueError):  # whose message may quote the password
        parts = urlsplit(url)
        if parts.scheme == "unix" or url.count("@") == parts.netloc.count("@"):
            # No retries: a commit that had happened would find its own write, and report a failed expectation.
            pool: BlockingConnectionPool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=_CALL_SECONDS,
                socket_connect_timeout=_CALL_SECONDS,
            )
            return pool
    raise InputError(
        "`url` under [redis] cannot be read. Write redis://USER:PASSWORD@HOST:PORT/DB, and percent-encode the password."
    )


def _arguments(write: Write) -> tuple[str, str, bytes, str, bytes]:
    check = "any" if write.expect is ANY else "absent" if write.expect is None else "holds"
    expected = write.expect if isinstance(write.expect, bytes) else b""
    return write.key, check, expected, "delete" if write.value is None else "set", write.value or b""
