"""Each party's half with its rows. Scores are those of batch prediction, since both read the same snapshots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.errors import InputError, ProtocolError
from ninefold.jobs.policy.deciding import Decider, Situations
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.models.file import JOINT, OWN, Model
from ninefold.models.lookup import NOT_FOUND, Integers, Lookup
from ninefold.models.recall.interactions import Interactions
from ninefold.models.recall.recommending import Recommender
from ninefold.models.recall.towers import Towers
from ninefold.models.request_rows import RequestOptions, RequestReader, for_few_rows, take_rows
from ninefold.nn.encoded_rows import take
from ninefold.nn.encoder import Records
from ninefold.protection import live_endpoints
from ninefold.protection.encrypted.layer import SCORE_UNIT
from ninefold.protection.encrypted.scores import MaskedScores, Masks, features_of
from ninefold.protection.encrypted.stepwise import StepwiseSource
from ninefold.spec.table import Kind, TableOptions
from ninefold.stage.channel import Channel, Peer
from ninefold.tables.snapshot import FEATURE, NO_PLACE, PLACE, SnapshotFile
from ninefold.tables.values.text import Column

_MOST_ITEMS = 20_000


@dataclass
class Batch:
    ids: list[str | None]
    numbers: Integers
    rows: Integers
    """For each, the table in which it was found and its row there."""
    features: dict[str, Column]
    wish: RequestOptions
    matched: list[int]
    places: list[dict[int, tuple[int, int]]]
    """For each partner and each of `matched`: the table, and the place in the partner's."""
    situations: Situations | None
    """For a policy."""


class LeadHalf:
    def __init__(
        self,
        kinds: dict[str, Kind],
        model: Model,
        tables: list[Lookup],
        served: int | None = None,
        before: "LeadHalf | None" = None,
    ) -> None:
        """The tables after the first `served` only give a policy's limits. Masked scores that the half `before` has
        loaded are not loaded again, since all versions of an online job have the same."""
        limits, tables = [table for table in tables if table.about.limited], tables[:served]
        self.origin, self.cut_width = model.origin, model.design.cut_width
        self._objective, self._settings, self._partners = model.objective, model.design.settings, model.parties[1:]
        self._partners = self._partners if JOINT in model.encoders else []
        self._one_pass, self._stepwise = model.one_pass, model.shares if model.stepwise else {}
        loaded = [one for own in before._scores.values() for one in own] if before else []
        self._scores: dict[str, list[MaskedScores]] = {
            partner: [_masked(table, partner, model.shares[partner].shape[2], loaded) for table in tables]
            for partner in (self._partners if model.one_pass else ())
        }
        self.decider = None
        if isinstance(self._objective, PolicyObjective):
            types = {name: found for table in tables[::-1] for name, found in table.types.items()}
            ids = tables[-1].about.ids if tables else TableOptions()
            self.decider = Decider(self._objective, kinds, ids, types, limits)
        self._tables, self._reading = tables, RequestReader(kinds, tables, self.decider.keys if self.decider else set())
        self._encoders = {part: for_few_rows(encoder) for part, encoder in model.encoders.items()}
        self._networks = {part: model.lead_network(part) for part in model.encoders}
        self._people: list[Interactions] = []
        for table in tables if self._settings.task == "recall" else ():
            with SnapshotFile.open(table.storage, table.about.path) as snapshot:
                self._people.append(Interactions.of(snapshot, pa.array(self._objective.classes, pa.string())))
        self._recommenders = {
            part: [Recommender(network, people, self._objective.top) for people in self._people or [self._nobody()]]
            for part, network in self._networks.items()
            if isinstance(network, Towers)
        }
        self.answer(
            self.read([{}], RequestOptions()), None, [], []
        )  # so that no request pays for what loads on first use

    @property
    def is_joint(self) -> bool:
        """A stream's version from before its partners' layers were fitted is not."""
        return bool(self._partners)

    async def open(self, channel: Channel, partner: Peer) -> live_endpoints.Receiver:
        if self._stepwise:
            return await live_endpoints.StepwiseReceiver.open(
                channel, partner, self._stepwise[partner.party][0].numpy()
            )
        if self._one_pass:
            return live_endpoints.MaskReceiver(channel, partner, self._scores.get(partner.party, []))
        return live_endpoints.ActivationReceiver(channel, partner, self.cut_width)

    def read(self, rows: list[dict[str, Any]], wish: RequestOptions) -> Batch:
        if wish.decide and self.decider is None:
            raise InputError("Only a model that [policy] has learned can decide. Ask this one to predict.")
        if (top := wish.top) is not None and not self._recommenders:
            raise InputError("`top` is for a model of the task `recall`. Remove it from the request.")
        if len(rows) * (top or 0) > _MOST_ITEMS:
            raise InputError(f"A request may ask for {_MOST_ITEMS:,} items in all. Lower `top`, or send fewer rows.")
        ids, numbers, found = self._reading.find(rows)
        for number, people in enumerate(self._people):  # whose last row is the latest in time
            own = numbers == number
            found[own] = people.starts[people.starts.searchsorted(found[own], "right")] - 1
        stored = take_rows(self._tables, numbers, found)
        shared = found < np.array([*(table.matched for table in self._tables), NOT_FOUND])[numbers]
        places = np.tile(np.where(shared, found, NO_PLACE), (len(self._partners), 1))
        for own, partner in zip(places, self._partners, strict=True):
            if stored is not None and PLACE + partner in stored.schema.names:
                np.maximum(own, stored[PLACE + partner].fill_null(NO_PLACE).to_numpy(), out=own)
        matched = np.flatnonzero((places != NO_PLACE).all(0)).tolist() if self._partners else []
        tables = numbers.tolist()
        by_partner = [{row: (tables[row], own[row]) for row in matched} for own in places.tolist()]
        situations = self.decider.read(rows, ids, logged=wish.decide) if self.decider else None
        return Batch(ids, numbers, found, self._reading.features(rows, stored), wish, matched, by_partner, situations)

    def encode_matched(self, batch: Batch) -> Records | None:
        """What can be done while the partners answer. In one pass, their scores are among the features."""
        return self._encode(JOINT, batch) if batch.matched and not self._one_pass else None

    def answer(
        self, batch: Batch, records: Records | None, joint: list[int], received: list[NDArray[np.float32]]
    ) -> list[dict[str, Any]]:
        """`received` has each partner's numbers for the rows in `joint`. The lead's own model scores the rest."""
        answers: list[dict[str, Any]] = [{}] * len(batch.ids)
        alone = sorted(set(range(len(answers))) - set(joint))
        if self._one_pass and joint:
            scores = {
                one: np.zeros((len(answers), own.shape[1]), np.float32)
                for one, own in zip(self._partners, received, strict=True)
            }
            for all_rows, own in zip(scores.values(), received, strict=True):
                all_rows[joint] = own
            features, received = batch.features | features_of(scores), []
            records = self._encoders[JOINT].encode(features.__getitem__, len(answers))
        for part, rows, cuts in (JOINT, joint, received), (OWN, alone, []):
            if not rows:
                continue
            encoded = records if part == JOINT and records is not None else self._encode(part, batch)
            outputs = self._networks[part].outputs(take(encoded, np.array(rows)), list(map(torch.from_numpy, cuts)))
            columns = (
                self._items(part, batch, rows, outputs) if self._recommenders else self._columns(batch, rows, outputs)
            )
            for row, *values in zip(rows, *columns.values(), strict=True):
                answers[row] = {"id": batch.ids[row], **dict(zip(columns, values, strict=True)), "joint": part == JOINT}
        return answers

    def _encode(self, part: str, batch: Batch) -> Records:
        return self._encoders[part].encode(batch.features.__getitem__, len(batch.ids))

    def _columns(self, batch: Batch, rows: list[int], outputs: Tensor) -> dict[str, list[Any]]:
        if self.decider and batch.situations:
            return self.decider.choose(outputs, batch.situations.possible[rows], batch.wish)
        return {name: column.tolist() for name, column in self._objective.scores(outputs).items()}

    def _items(self, part: str, batch: Batch, rows: list[int], outputs: Tensor) -> dict[str, list[Any]]:
        numbers, lasts, items = batch.numbers[rows], batch.rows[rows], [list[dict[str, Any]]() for _ in rows]
        for number, recommender in enumerate(self._recommenders[part]):
            if len(own := np.flatnonzero(numbers.clip(0) == number)):
                for person, item, score in recommender.for_people(outputs[own], lasts[own], batch.wish.top):
                    items[own[person]].append({"item": item, "score": score})
        return {"items": items}

    def _nobody(self) -> Interactions:
        catalogue = pa.array(self._objective.classes, pa.string())
        return Interactions(catalogue, np.zeros(1, np.int32), np.zeros(1, np.int64), timed=False)


def _masked(table: Lookup, partner: str, width: int, loaded: list[MaskedScores]) -> MaskedScores:
    paths = table.about.scores[partner]
    found = next((one for one in loaded if paths and one.paths == paths), None)
    return MaskedScores(table.storage, paths, width, SCORE_UNIT) if found is None else found


class PartnerHalf:
    def __init__(self, party: str, secret: Callable[[str], bytes], model: Model, tables: list[Lookup]) -> None:
        self.origin, self._party, self._model, self._tables = model.origin, party, model, tables
        self._masks = [Masks.named(secret, one.about.masks or "", model.numbers) for one in tables]
        if not model.one_pass:
            self._encoder = for_few_rows(model.encoders[JOINT])
        self._bottom = None if model.design.settings.level.one_pass else model.bottom(party)
        if self._bottom and tables[0].matched:
            self._bottom.cut(self.records(*np.zeros((2, 1), np.int64)))

    async def open(self, channel: Channel, lead: Peer) -> live_endpoints.Sender:
        model = self._model
        if self._bottom:
            return live_endpoints.ActivationSender(channel, lead, self._bottom, self.records)
        if model.stepwise:
            source, share = StepwiseSource(self._encoder, model.weights_of(JOINT)), model.shares[self._party][0]
            return await live_endpoints.StepwiseSender.open(channel, lead, source, share.numpy(), self.records)
        return live_endpoints.MaskSender(channel, lead, self._masks)

    def present(self, numbers: Integers, places: Integers, lead: Peer) -> NDArray[np.bool_]:
        """Which of the rows that the lead asks for have not been forgotten."""
        present, checked = np.zeros(len(places), np.bool_), 0
        for number, table in enumerate(self._tables):
            own = (numbers == number) & (places >= 0) & (places < table.matched)
            own &= not self._model.one_pass or table.about.masks is not None
            present[own], checked = table.present(places[own]), checked + int(own.sum())
        if checked < len(places):
            raise ProtocolError(f"{lead.party} asked for a row that was not matched.")
        return present

    def records(self, numbers: Integers, places: Integers) -> Records:
        stored = take_rows(self._tables, numbers, places)
        assert stored is not None
        return self._encoder.encode(lambda name: stored[FEATURE + name], len(places))
