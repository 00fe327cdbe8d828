"""Traces, logs and metrics, on a real Kafka and with a real OTLP exporter and receiver."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
from unittest import mock

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.support.collector import Collector, variables
from tests.support.companies import SERVICES, Company, Partnership, eventually

TRACE, CALLER = "1234567890abcdef" * 2, "fedcba0987654321"


def test_one_trace_follows_a_job_from_a_kafka_header_through_all_services_of_both_parties(tmp_path, tables, servers):
    with Collector() as collector, Partnership(tmp_path, tables, servers=servers, start=False) as pair:
        for company, protocol in zip(pair.both, ("grpc", "http/protobuf"), strict=True):
            with mock.patch.dict(os.environ, collector.variables(protocol)):
                company.start(wait=False)
        for company in pair.both:
            company.wait_until_ready()
        prefix, good = f"ninefold.{pair.shop.name}", json.dumps(pair.job(train={"epochs": 8}, predict={})).encode()
        bad = {
            b"empty": None,
            b"bytes": b"\xff\xfe",
            b"deep": b"[" * 5000 + b"]" * 5000,
            b"list": b"[]",
            b"k" * 5000: good,
        }

        async def submit():
            async with AIOKafkaProducer(bootstrap_servers=servers[0].address) as producer:
                for key, value in bad.items():
                    await producer.send(f"{prefix}.jobs.submit", value, key, headers=[("traceparent", b"\xff")])
                headers = [("traceparent", f"00-{TRACE}-{CALLER}-01".encode())]
                await producer.send_and_wait(f"{prefix}.jobs.submit", good, headers=headers)

        async def read(topic):
            async with AIOKafkaConsumer(bootstrap_servers=servers[0].address, auto_offset_reset="earliest") as consumer:
                consumer.assign([partition := TopicPartition(f"{prefix}.{topic}", 0)])
                return [await consumer.getone() for _ in range((await consumer.end_offsets([partition]))[partition])]

        asyncio.run(submit())
        (job,) = (status["job"] for status in eventually(lambda: pair.shop.client.get("jobs")))
        everywhere = {(company.name, service) for company in pair.both for service in SERVICES}
        pair.paper.report(job)
        eventually(lambda: sum(span.name == "running" for span in collector.spans(job)) == 2)

        spans = collector.spans(job)
        assert {(span.party, span.service) for span in spans} == everywhere
        assert {span.trace for span in spans} == {TRACE}
        by_id, chain = {span.id: span for span in spans}, [next(span for span in spans if span.name == "admit")]
        while chain[-1].parent != CALLER:
            chain.append(by_id[chain[-1].parent])
        assert [span.name for span in chain] == ["admit", "receive", "send", "submit"]
        assert 1 <= sum(span.name == "step" for span in spans) < 60  # of more than 600
        assert not re.search(
            rb"person-|kind-|\b[sp][01]\b|\.csv|loss", b"".join(str(one).encode() for one in collector.requests)
        )

        events = asyncio.run(read("jobs.events"))
        assert all(json.loads(event.value)["error"] for event in events[: len(bad)])
        assert "key is longer" in json.loads(events[len(bad) - 1].value)["error"]
        for records in events[len(bad) :], asyncio.run(read(f"to.{pair.paper.name}.control")):
            assert all(TRACE.encode() in dict(record.headers)["traceparent"] for record in records)

        for company in pair.both:
            lines = [json.loads(line) for line in company.log().splitlines()]
            own = [line for line in lines if line.get("job") == job]
            assert {line["trace_id"] for line in own} == {TRACE}
            assert {line["service"] for line in own} == {"coordinator", "matcher", "trainer"}


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_collector_that_never_answers_holds_up_neither_a_job_nor_the_end(tmp_path, tables, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent, Company(tmp_path, "shop") as shop:
        shop.prepare("data", "add", "people", tables[0], "--id", "id", "--set", "label=y")
        forever = {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
        with mock.patch.dict(os.environ, variables(silent.getsockname()[1], protocol) | forever):
            shop.start()
        job = shop.submit({"name": "alone", "parties": {"shop": {"data": "people"}}, "train": {"epochs": 1}})
        with contextlib.closing(silent.accept()[0]):
            shop.report(job)
            (process,) = shop.processes.values()
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 0
