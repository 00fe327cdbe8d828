"""One topic of the embedded broker: what it keeps, and who gets what. No I/O, and nothing here waits.

A record is kept until every group that has ever read the topic has committed it. A topic with no group keeps its
records for the first one, unless it is not durable and has been tailed. Past its cap, a topic drops its oldest.
"""

import bisect
import logging
from collections import defaultdict, deque
from collections.abc import Callable

from ninefold.bus import base
from ninefold.bus.base import Record
from ninefold.errors import Unavailable

logger = logging.getLogger(__name__)

BATCH_BYTES = 1 << 20
"""One read takes records until it has this much."""


def weight(record: Record) -> int:
    return base.weight(record.value, record.key)


class Backlog:
    """Records in order, and their weight."""

    def __init__(self) -> None:
        self.records: deque[Record] = deque()
        self.bytes = 0

    def push(self, record: Record) -> int:
        """Returns its weight."""
        self.records.append(record)
        self.bytes += (added := weight(record))
        return added

    def pop(self) -> Record:
        record = self.records.popleft()
        self.bytes -= weight(record)
        return record


class Subscription:
    """What one reader has yet to take. The records themselves are shared with the log and with other readers."""

    def __init__(self, group: str | None, shared: bool) -> None:
        self.group = group
        self.shared = shared
        self.partitions: set[int] = set()
        self.backlog = Backlog()
        self.wake: Callable[[], None] = lambda: None  # set by the reader; called when `take` has news
        self._ended: str | None = None

    def take(self) -> list[Record]:
        """The next batch, which may be empty. Raises `Unavailable` once the subscription has ended."""
        if self._ended is not None:
            raise Unavailable(self._ended)
        if self.backlog.bytes <= BATCH_BYTES:
            everything, self.backlog = self.backlog, Backlog()
            return list(everything.records)
        floor = self.backlog.bytes - BATCH_BYTES
        batch = []
        while self.backlog.bytes > floor:
            batch.append(self.backlog.pop())
        return batch

    def end(self, reason: str) -> None:
        self._ended = self._ended or reason
        self.partitions = set()
        self.backlog = Backlog()
        self.wake()


class Log:
    """Methods that can free records return them, for the journal to forget."""

    def __init__(self, name: str, durable: bool, cap: int) -> None:
        self.name = name
        self.durable = durable
        self.groups: dict[str, dict[int, int]] = {}  # for each partition, the first offset not yet committed
        self.width = 0
        self._cap = cap
        self._partitions: list[Backlog] = []
        self._ends: defaultdict[int, int] = defaultdict(int)
        self._appended: defaultdict[int, int] = defaultdict(int)
        self._bytes = 0
        self._subscriptions: list[Subscription] = []
        self._tailed = False
        self._overflowing = False

    def widen(self, partitions: int) -> None:
        if partitions > self.width:
            self._partitions += [Backlog() for _ in range(partitions - self.width)]
            self.width = partitions
            self._assign()

    def restore(self, groups: dict[str, dict[int, int]], records: list[Record]) -> list[Record]:
        self.groups = groups
        for positions in groups.values():
            for partition, offset in positions.items():
                self._ends[partition] = max(self._ends[partition], offset)
        freed, self._appended = [], self._ends.copy()
        for record in records:
            self._ends[record.partition] = max(self._ends[record.partition], record.offset + 1)
            self.widen(record.partition + 1)
            freed += self.append(record) + self._trim(record.partition)
        return freed

    def number(self, key: bytes | None, value: bytes, partition: int) -> Record:
        """Gives a record its offset. One that is never appended leaves a gap, which does no harm."""
        offset = self._ends[partition]
        self._ends[partition] = offset + 1
        return Record(key, value, partition, offset)

    def append(self, record: Record) -> list[Record]:
        self._appended[record.partition] = record.offset + 1
        for subscription in self._subscriptions:
            if record.partition in subscription.partitions:
                self._deliver(subscription, record)
        if self._tailed and not self.durable and not self.groups:
            return [record]
        self._bytes += self._partitions[record.partition].push(record)
        return self._shed() if self._bytes > self._cap or self._overflowing else []

    def commit(self, group: str, partition: int, offset: int) -> list[Record]:
        if offset >= self._ends[partition]:  # read before a restart that lost it
            return []
        positions = self.groups.setdefault(group, {})
        positions[partition] = max(positions.get(partition, 0), offset + 1)
        return self._trim(partition)

    def offsets(self) -> list[range]:
        """Without those that are not on disk yet."""
        held = [(backlog.records, self._appended[at]) for at, backlog in enumerate(self._partitions)]
        return [range(records[0].offset if records else end, end) for records, end in held]

    def fetch(self, partition: int, wanted: range) -> list[Record]:
        """The first batch of them."""
        records, batch = self._partitions[partition].records, Backlog()
        for at in range(bisect.bisect_left(records, wanted.start, key=lambda record: record.offset), len(records)):
            if (record := records[at]).offset >= wanted.stop or batch.bytes >= BATCH_BYTES:
                break
            batch.push(record)
        return list(batch.records)

    def fits(self, size: int, keep: int) -> bool:
        lacking = self._bytes + size - self._cap
        for record in self._partitions[0].records:
            if lacking <= 0 or record.offset >= keep:
                break
            lacking -= weight(record)
        return lacking <= 0

    def blank(self, offset: int) -> Record | None:
        """Empties the value of a record of the first partition, and returns that record if it is still held."""
        backlog = self._partitions[0]
        at = bisect.bisect_left(backlog.records, offset, key=lambda record: record.offset)
        if at == len(backlog.records) or (record := backlog.records[at]).offset != offset:
            return None
        backlog.records[at] = record._replace(value=b"")
        backlog.bytes -= len(record.value)
        self._bytes -= len(record.value)
        return backlog.records[at]

    def join(self, group: str, *, shared: bool) -> Subscription:
        self.groups.setdefault(group, {})
        subscription = Subscription(group, shared)
        self._subscriptions.append(subscription)
        self._assign()
        return subscription

    def tail(self, partition: int) -> Subscription:
        subscription = Subscription(None, shared=False)
        subscription.partitions = {partition}
        self._subscriptions.append(subscription)
        self._tailed = True
        if not self.durable:
            for each in range(len(self._partitions)):
                self._trim(each)
        return subscription

    def leave(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        subscription.end(f"This reader of {self.name} has been closed.")
        self._assign()

    def close(self, reason: str) -> None:
        for subscription in self._subscriptions:
            subscription.end(reason)

    def _deliver(self, subscription: Subscription, record: Record) -> None:
        subscription.backlog.push(record)
        if subscription.backlog.bytes > self._cap and subscription.group is None:
            subscription.end(f"A reader fell {self._cap >> 20} MiB behind on {self.name}, and was cut off.")
        while subscription.backlog.bytes > self._cap:
            subscription.backlog.pop()
        subscription.wake()

    def _assign(self) -> None:
        """Deals each group's partitions out among its members. A partition that moves is re-read from its commit."""
        everything = range(len(self._partitions))
        for group, positions in self.groups.items():
            readers = [each for each in self._subscriptions if each.group == group]
            members = [each for each in readers if each.shared]
            for reader in readers:
                dealt = set(everything[members.index(reader) :: len(members)] if reader.shared else everything)
                if dealt != reader.partitions:
                    self._reassign(reader, dealt, positions)

    def _reassign(self, reader: Subscription, dealt: set[int], positions: dict[int, int]) -> None:
        due = [record for record in reader.backlog.records if record.partition in dealt]
        for partition in sorted(dealt - reader.partitions):
            start = positions.get(partition, 0)
            due += [record for record in self._partitions[partition].records if record.offset >= start]
        reader.partitions, reader.backlog = dealt, Backlog()
        for record in due:
            reader.backlog.push(record)
        reader.wake()

    def _trim(self, partition: int) -> list[Record]:
        """Frees what nobody will ask for again."""
        unwanted = self._ends[partition] if self._tailed and not self.durable else 0
        floor = min((positions.get(partition, 0) for positions in self.groups.values()), default=unwanted)
        backlog, freed = self._partitions[partition], []
        while backlog.records and backlog.records[0].offset < floor:
            freed.append(self._free(backlog))
        return freed

    def _shed(self) -> list[Record]:
        """Frees the oldest records of the fullest partitions, until the topic is under its cap."""
        freed = []
        while self._bytes > self._cap:
            freed.append(self._free(max(self._partitions, key=lambda backlog: backlog.bytes)))
        if freed and self.groups and not self._overflowing:
            logger.warning("%s holds %d MiB that is not dealt with: dropping the oldest", self.name, self._cap >> 20)
        self._overflowing = bool(freed) or (self._overflowing and self._bytes > self._cap // 2)
        return freed

    def _free(self, backlog: Backlog) -> Record:
        before, record = backlog.bytes, backlog.pop()
        self._bytes -= before - backlog.bytes
        return record
