"""Redis under Sentinel: finding the master, following a failover, and keeping small what one can forget.

A deposed master that was frozen or cut off goes on taking writes until a sentinel reaches it, and then drops them. So
a connection that works proves nothing, and the sentinels are asked again for as long as the store is in use.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

from ninefold.errors import Unavailable
from ninefold.tasks import race, stop

T = TypeVar("T")
Command = tuple[str | bytes | int, ...]

_FRESH_SECONDS = 0.25  # how long the sentinels' word is taken without asking again
_REPLICA_SECONDS = 0.25  # how long a write waits for a replica
_RESPITE_SECONDS = 2  # after such a wait in vain, how long writes go without one


class Server(Protocol):
    async def call(self, *commands: Command) -> list[Any]:
        """Sends the commands on one connection. Returns their replies, or raises `Unavailable`, within seconds."""

    async def close(self, *, busy: bool = True) -> None:
        """Drops its connections; without `busy`, only the idle ones. A later call makes another."""


class Replicated:
    """Whichever server is the master."""

    def __init__(self, sentinels: "Sentinels", connect: Callable[[str], Server]) -> None:
        self._sentinels = sentinels
        self._connect = connect
        self._servers: dict[str, Server] = {}
        self._last: Server | None = None
        self._respite_ends = -math.inf

    async def read(self, command: Command) -> Any:
        return (await self._call(await self._sentinels.master(), command))[0]

    async def write(self, command: Command) -> Any:
        """Returns once a replica has the write, or else the sentinels have said since that its server is the master."""
        master = await self._sentinels.master()
        if time.monotonic() < self._respite_ends:
            (reply,) = await self._call(master, command)
        else:
            reply, replicas = await self._call(master, command, ("WAIT", 1, int(_REPLICA_SECONDS * 1000)))
            if replicas:
                return reply
            self._respite_ends = time.monotonic() + _RESPITE_SECONDS
        await self._sentinels.confirm(master, within=0)
        return reply

    async def close(self) -> None:
        await asyncio.gather(self._sentinels.close(), *(server.close() for server in self._servers.values()))

    async def _call(self, master: str, *commands: Command) -> list[Any]:
        if master not in self._servers:
            self._servers[master] = self._connect(master)
        previous, server = self._last, self._servers[master]
        self._last = server
        if previous is not None and previous is not server:
            await previous.close(busy=False)
            await self._sentinels.confirm(master)  # since that may have been slow
        return await race(server.call(*commands), self._watch(master))

    async def _watch(self, master: str) -> NoReturn:
        """Raises once `master` is deposed, so that a call to a frozen one need not wait out its deadline."""
        while True:
            await asyncio.sleep(_FRESH_SECONDS)
            await self._sentinels.confirm(master)


class _Opinion(NamedTuple):
    """What one sentinel says. Each failover raises the epoch, so the greatest opinion is the latest."""

    epoch: int
    master: str


class Sentinels:
    """Only a majority is believed, since a minority may be cut off together with a master that has been deposed."""

    def __init__(self, sentinels: Sequence[Server], name: str) -> None:
        self._sentinels = sentinels
        self._name = name
        self._poll: asyncio.Task[str] | None = None
        self._polled = -math.inf
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def master(self, *, within: float | None = None) -> str:
        """The master's address, by a poll that began a moment ago, or `within` so many seconds. Callers share polls."""
        now = time.monotonic()
        if not self._closed and now - self._polled >= (_FRESH_SECONDS if within is None else within):
            self._poll, self._polled = self._start(self._ask_all()), now
        poll = self._poll
        if poll is not None and not poll.done():
            await asyncio.wait([poll])
        if poll is None or self._closed:
            raise Unavailable("The connection to Redis has been closed.")
        return poll.result()

    async def confirm(self, master: str, *, within: float | None = None) -> None:
        if (successor := await self.master(within=within)) != master:
            raise Unavailable(f"Redis at {master} is no longer the master. The sentinels have chosen {successor}.")

    async def close(self) -> None:
        self._closed = True
        await stop(*self._tasks)
        await asyncio.gather(*(sentinel.close() for sentinel in self._sentinels))

    async def _ask_all(self) -> str:
        """Ends at a majority. The rest are left to finish, since a cancelled question costs its connection."""
        majority = len(self._sentinels) // 2 + 1
        opinions, failures = [], []
        for answer in asyncio.as_completed([self._start(self._ask(sentinel)) for sentinel in self._sentinels]):
            try:
                opinions.append(await answer)
            except Unavailable as error:
                failures.append(str(error))
            if len(opinions) == majority:
                return max(opinions).master
        count = f"{len(opinions)} of {len(self._sentinels)} sentinels named a master, and {majority} must."
        by_advice = {failure.rpartition(". ")[2]: failure for failure in sorted(failures)}  # one example of each cause
        raise Unavailable(" ".join([count, *by_advice.values()]))

    async def _ask(self, sentinel: Server) -> _Opinion:
        # While a failover ends, the first reply has the new epoch beside the old address.
        state, (host, port) = await sentinel.call(
            ("SENTINEL", "MASTER", self._name), ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)
        )
        fields = dict(zip(state[::2], state[1::2], strict=True))
        return _Opinion(int(fields[b"config-epoch"]), f"{host.decode()}:{int(port)}")

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name="asking the sentinels")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its callers may all have left
        return task
