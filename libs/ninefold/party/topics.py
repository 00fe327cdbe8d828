"""A party's topics. They are fixed: a job adds none, and a peer's words never name one."""

import functools
import re
import zlib

from ninefold.bus.base import Topic

INBOX_PARTITIONS = LIVE_PARTITIONS = 16
TASK_PARTITIONS = {"matcher": 64, "trainer": 32}
"""This many replicas of a service can get work."""
JOB_ID = re.compile(r"[0-9a-f]{16}")


class PartyTopics:
    def __init__(self, party: str) -> None:
        self._prefix = f"ninefold.{party}"
        self.submissions = Topic(f"{self._prefix}.jobs.submit")
        self.events = Topic(f"{self._prefix}.jobs.events")
        self.control = Topic(f"{self._prefix}.control")
        """Messages for the coordinator."""
        self.inbox = Topic(f"{self._prefix}.inbox", INBOX_PARTITIONS, durable=False)
        """Messages from partners' workers. A worker tails its partition, and skips what is for others."""
        self.live = Topic(f"{self._prefix}.live", LIVE_PARTITIONS, durable=False)
        """To the processes that serve predictions, apart from the inbox so that they never wait behind a job."""

    def tasks(self, service: str) -> Topic:
        return Topic(f"{self._prefix}.tasks.{service}", TASK_PARTITIONS[service])

    def posted(self, stream: str) -> Topic:
        return Topic(f"{self._prefix}.posted.{stream}")

    def control_to(self, partner: str) -> Topic:
        return Topic(f"{self._prefix}.to.{partner}.control")

    def work_to(self, partner: str) -> Topic:
        return Topic(f"{self._prefix}.to.{partner}.work", durable=False)

    def live_to(self, partner: str) -> Topic:
        return Topic(f"{self._prefix}.to.{partner}.live", durable=False)

    def group(self, service: str) -> str:
        return f"{self._prefix}.{service}"


@functools.lru_cache(1024)
def inbox_partition(job: str, rank: int) -> int:
    return (zlib.crc32(job.encode()) + rank) % INBOX_PARTITIONS


def live_partition(rank: int) -> int:
    """The first is for what goes to all."""
    return rank and 1 + rank % (LIVE_PARTITIONS - 1)
