"""A replica's loop: it answers its own party's API, and the leads of the models in which this party is a partner."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any, NoReturn

import orjson

from ninefold.errors import InputError, NinefoldError, TemporaryError
from ninefold.models.request_rows import RequestOptions
from ninefold.party.party import Party
from ninefold.party.records import Timestamp
from ninefold.party.serving_channel import Heard, ServingChannel
from ninefold.runtime.stage_runner import failure_of
from ninefold.stage.channel import Peer
from ninefold.tasks import every, keep_trying
from ninefold.v1.envelope_pb2 import ANSWERED, ASKED, BYE, CALL, HERE, TALK, Header, Route
from ninefold.v1.serving_pb2 import Requests, Responses
from ninefold_trainer.serving.model_cache import ModelCache
from ninefold_trainer.serving.partner_server import PartnerServer
from ninefold_trainer.serving.request_body import MOST_ROWS, RequestBody
from ninefold_trainer.serving.served_model import ServedModel
from ninefold_trainer.serving.sessions import ServingSession, ServingSessions

TICK, REFRESH_EVERY, WARM_WITHIN = 0.25, 0.5, 12.0
MOST_LINES = 1024
"""That one partner may have open."""
MOST_ANSWER_BYTES = 800_000
log = logging.getLogger(__name__)

Asked = tuple[int, int, RequestBody]
"""The rank of the API that asks, and the request's number there."""
Answer = tuple[int, Responses.Response]


class Replica:
    def __init__(self, party: Party) -> None:
        self._party, self._serving_channel, self._shelf = party, ServingChannel(party), ModelCache(party)
        self._lines, self._helping = ServingSessions(party, self._serving_channel), PartnerServer(party, self._shelf)
        self._models: dict[str, ServedModel] = {}
        self._warm = False
        self._forgetting: Timestamp | None = None

    async def run(self) -> NoReturn:
        await keep_trying("read the rules", self._refresh)
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self._serving_channel.run(self._hear, hears_calls=True))
            self._tasks.create_task(every(REFRESH_EVERY, "read the rules", self._refresh))
            self._tasks.create_task(self._warm_up())
            while True:
                for line in self._lines.open.values():
                    line.tick()
                for model in self._models.values():
                    model.tick()
                await asyncio.sleep(TICK)

    async def _warm_up(self) -> None:
        """Before it shows itself to the API, so that a replica that joins holds up no request."""
        keys, own = await keep_trying("read the models", self._party.lately_served), f"{self._party.name}/"
        models = [self._leading(key.removeprefix(own)) for key in keys if key.startswith(own)]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(model.settle(1) for model in models)), WARM_WITHIN)
        self._warm = True

    async def _refresh(self) -> None:
        ended = await self._helping.refresh()
        forgot = self._forgetting != (latest := await self._party.forgettings.get("latest"))
        if forgot:
            self._forgetting = latest
            self._shelf.empty()
            for model in self._models.values():
                model.unload()
        for line in self._lines.open.values():
            if forgot or line.channel in ended:
                line.end(TemporaryError("its rows have changed"))

    def _leading(self, name: str) -> ServedModel:
        if name not in self._models:
            self._models[name] = ServedModel(self._party, name, self._shelf, self._lines)
            self._tasks.create_task(self._models[name].run())
        return self._models[name]

    def _hear(self, heard: Heard) -> None:
        requests: list[tuple[int, Requests.Request]] = []
        for header, payload in heard:
            rank = header.route.from_rank
            if header.live == TALK and header.sender:
                self._talk(header, payload)
            elif header.live == ASKED and (content := self._serving_channel.confided(header, payload)):
                requests += ((rank, request) for request in Requests.FromString(content).requests)
            elif header.live == CALL and header.sender and rank:
                self._serving_channel.send(header.sender, HERE, Route(to_rank=rank))
            elif header.live == CALL and self._warm and rank:
                self._serving_channel.confide(ANSWERED, rank, b"")
            elif header.live == BYE and (line := self._lines.open.get((header.sender, header.job))):
                line.end(TemporaryError(f"{header.sender} has ended the conversation"))
            elif header.live == HERE:
                self._lines.here(header)
        if requests:
            self._take(requests)

    def _talk(self, header: Header, payload: bytes) -> None:
        """Only a lead's first pulse opens a line. Any later chunk is of one that has ended here."""
        route, lines = header.route, self._lines.open
        if line := lines.get((header.sender, header.job)):
            line.hear(route, payload)
        elif route.pulse and not route.index and sum(partner == header.sender for partner, _ in lines) < MOST_LINES:
            self._start(self._help(self._lines.add(Peer(header.sender, route.from_rank), header.job), route))

    async def _help(self, line: ServingSession, first: Route) -> None:
        with contextlib.suppress(TemporaryError):
            async with self._lines.using(line) as channel:
                line.hear(first, b"")
                await self._helping.serve(channel, line.peer)

    def _take(self, requests: list[tuple[int, Requests.Request]]) -> None:
        """Requests that came together, and ask alike, share a batch."""
        now, usual = time.monotonic(), self._party.settings.serving.deadline_ms
        batches: defaultdict[tuple[str, float, RequestOptions], list[Asked]] = defaultdict(list)
        sizes: defaultdict[object, int] = defaultdict(int)
        for rank, request in requests:
            if request.settle:
                self._start(self._settle(request.model, rank, request.number))
                continue
            try:
                body = RequestBody.read(request.body, decide=request.decide)
            except InputError as error:
                self._send([_refusal(rank, request.number, error)])
                continue
            wish = RequestOptions(body.top, request.decide, body.explore)
            key = request.model, usual if body.deadline_ms is None else body.deadline_ms, wish
            if sizes[key] + len(body.rows) > MOST_ROWS:
                self._start(self._answer(*key, now, batches.pop(key)))
                sizes[key] = 0
            batches[key].append((rank, request.number, body))
            sizes[key] += len(body.rows)
        for key, batch in batches.items():
            self._start(self._answer(*key, now, batch))

    async def _settle(self, name: str, rank: int, number: int) -> None:
        if name in self._models:
            await self._models[name].settle()
        self._send([(rank, Responses.Response(number=number, status=200))])

    async def _answer(
        self, name: str, milliseconds: float, wish: RequestOptions, since: float, batch: list[Asked]
    ) -> None:
        try:
            began, served = time.monotonic(), await self._leading(name).in_use()
            deadline = since + (time.monotonic() - began) + milliseconds / 1000
            rows, decisions = await served.answer([row for _, _, body in batch for row in body.rows], deadline, wish)
        except Exception as error:
            if len(batch) > 1:  # one request's fault fails no other
                for half in batch[::2], batch[1::2]:
                    self._start(self._answer(name, milliseconds, wish, since, half))
            else:
                self._send([_refusal(rank, number, error) for rank, number, _ in batch])
            return
        answers, start = [], 0
        for rank, number, body in batch:
            span, start = slice(start, start + len(body.rows)), start + len(body.rows)
            own, entry = rows[span], served.entry(decisions[span])
            content, joint = (
                orjson.dumps({"version": served.version.version, "rows": own}),
                sum(r["joint"] for r in own),
            )
            if len(content) + len(entry) > MOST_ANSWER_BYTES:
                answers.append(_refusal(rank, number, InputError("The answer would be too large. Ask for fewer rows.")))
            else:
                response = Responses.Response(
                    number=number, status=200, body=content, joint=joint, alone=len(own) - joint, entry=entry
                )
                answers.append((rank, response))
        self._send(answers)

    def _send(self, answers: list[Answer]) -> None:
        messages: defaultdict[int, bytearray] = defaultdict(bytearray)
        for rank, response in answers:
            more = Responses(responses=[response]).SerializeToString()
            if messages[rank] and len(messages[rank]) + len(more) > MOST_ANSWER_BYTES:
                self._serving_channel.confide(ANSWERED, rank, bytes(messages.pop(rank)))
            messages[rank] += more
        for rank, message in messages.items():
            self._serving_channel.confide(ANSWERED, rank, bytes(message))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        async def contained() -> None:
            try:
                await work
            except Exception as error:
                log.warning("Stopped serving a lead: %s", failure_of(error).message)

        self._tasks.create_task(contained())


def _refusal(rank: int, number: int, error: Exception) -> Answer:
    message = failure_of(error).message
    if not isinstance(error, NinefoldError):
        log.error("Could not serve a request: %s", message)
    status = 400 if isinstance(error, InputError) else 500
    return rank, Responses.Response(number=number, status=status, body=orjson.dumps({"error": message[:2000]}))
