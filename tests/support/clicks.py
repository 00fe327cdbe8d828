"""A generated stream of a shop's views and clicks, a paper's table of its readers, and a way to send the stream."""

import asyncio
import secrets

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

PEOPLE, KNOWN = 1000, 800
START, VIEWS_A_SECOND = 1_700_000_000, 100
OPTIONS = ["--id", "user", "--set", "label=clicked", "--set", "time=at", "--set", "event=view"]
_INCOME = np.random.default_rng(0).normal(size=PEOPLE)


def write_readers(folder):
    readers = {"id": [f"user-{number}" for number in range(KNOWN)], "income": _INCOME[:KNOWN]}
    pq.write_table(pa.table(readers), path := folder / "readers.parquet")
    return path


def messages(views, seed=1):
    """Views come up to half a second out of order, and one in twenty twice. A click comes up to three seconds later."""
    random, found = np.random.default_rng(seed), []
    for number in range(views):
        user, price, at = int(random.integers(PEOPLE)), round(random.normal(), 3), START + number / VIEWS_A_SECOND
        view = {"view": f"v{number}", "user": f"user-{user}", "at": at, "price": price, "page": f"p{number % 7}"}
        found += [(at + random.uniform(0, 0.5), view) for _ in range(1 + (random.random() < 0.05))]
        if random.logistic() < 2 * _INCOME[user] - price - 1:
            at += min(random.exponential(0.7), 3)
            found.append((at, {"view": f"v{number}", "clicked": 1, "at": at}))
    return [message for _, message in sorted(found, key=lambda pair: pair[0])]


class KafkaTopic:
    def __init__(self, kafka, partitions=3):
        self.name, self._address = f"clicks-{secrets.token_hex(4)}", kafka.address
        self.path = f"kafka://{self.name}"
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._open(partitions))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.run_until_complete(self._producer.stop())
        self._loop.close()

    async def _open(self, partitions):
        await (admin := AIOKafkaAdminClient(bootstrap_servers=self._address)).start()
        made = await admin.create_topics([NewTopic(self.name, partitions, 1)])
        assert not made.topic_errors[0][1], made
        await admin.close()
        self._producer = AIOKafkaProducer(bootstrap_servers=self._address, enable_idempotence=True)
        await self._producer.start()

    def send(self, events):
        """Each to a random partition."""

        async def send():
            values = (one if isinstance(one, bytes) else orjson.dumps(one) for one in events)
            await asyncio.gather(*[await self._producer.send(self.name, value) for value in values])

        self._loop.run_until_complete(send())
