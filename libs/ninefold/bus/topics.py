"""All topics of the embedded broker, as its own process and its socket's clients both use them.

Each call takes effect at once and in order. A durable record reaches its readers only when it is on disk.
"""

from dataclasses import dataclass

from ninefold.bus.base import Record, Topic
from ninefold.bus.journal import Journal
from ninefold.bus.log import Log, Subscription
from ninefold.bus.receipts import Receipt, confirmed
from ninefold.errors import Unavailable

_NOT_RUNNING = "The embedded bus is not running."


@dataclass(frozen=True)
class Retention:
    """The most that one topic keeps, and that one reader may fall behind."""

    durable_bytes: int = 64 << 20
    transient_bytes: int = 256 << 20


class Topics:
    def __init__(self, journal: Journal, retention: Retention) -> None:
        self._journal = journal
        self._retention = retention
        self._logs: dict[str, Log] = {}
        self._running = False

    async def open(self) -> None:
        for name, saved in (await self._journal.load()).items():
            log = self._logs[name] = Log(name, True, self._retention.durable_bytes)
            self._journal.forget(name, log.restore(saved.groups, saved.records))
        self._confirmed = confirmed()
        self._running = True

    async def close(self) -> None:
        self._running = False
        for log in self._logs.values():
            log.close(_NOT_RUNNING)
        await self._journal.close()
        self._logs.clear()

    def publish(self, topic: Topic, value: bytes, key: bytes | None, partition: int) -> Receipt:
        log = self._log(topic)
        record = log.number(key, value, partition)
        if log.durable:
            return self._journal.add(log.name, record, lambda: self._journal.forget(log.name, log.append(record)))
        log.append(record)
        return self._confirmed

    def commit(self, topic: Topic, group: str, partition: int, offset: int) -> Receipt:
        log = self._log(topic)
        freed = log.commit(group, partition, offset)
        if log.durable:
            return self._journal.advance(log.name, group, log.groups.get(group, {}), freed)
        return self._confirmed

    def join(self, topic: Topic, group: str, *, shared: bool) -> Subscription:
        log = self._log(topic)
        if log.durable and group not in log.groups:  # so that, after a restart, records still wait for this group
            self._journal.advance(log.name, group, {})
        return log.join(group, shared=shared)

    def tail(self, topic: Topic, partition: int) -> Subscription:
        return self._log(topic).tail(partition)

    def offsets(self, topic: Topic) -> list[range]:
        return self._log(topic).offsets()

    def fetch(self, topic: Topic, partition: int, wanted: range) -> list[Record]:
        return self._log(topic).fetch(partition, wanted)

    def fits(self, topic: Topic, size: int, keep: int) -> bool:
        return self._log(topic).fits(size, keep)

    def blank(self, topic: Topic, offset: int) -> Receipt:
        log = self._log(topic)
        if (record := log.blank(offset)) and log.durable:
            return self._journal.add(log.name, record, lambda: None)
        return self._confirmed

    def leave(self, topic: Topic, subscription: Subscription) -> None:
        if self._running:
            self._log(topic).leave(subscription)

    def _log(self, topic: Topic) -> Log:
        if not self._running:
            raise Unavailable(_NOT_RUNNING)
        log = self._logs.get(topic.name)
        if log is None:
            cap = self._retention.durable_bytes if topic.durable else self._retention.transient_bytes
            log = self._logs[topic.name] = Log(topic.name, topic.durable, cap)
        if topic.partitions > log.width:
            log.widen(topic.partitions)
        return log
