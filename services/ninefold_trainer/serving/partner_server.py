"""A partner's side of live predictions. `partner_client` is the lead's side.

Of look-ups, the partner learns how many there are, and when. Without look-ups it also learns which matched rows are
asked for, and sends their activations or masks. It learns no answer.
"""

import logging
import math
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import InputError, NinefoldError, ProtocolError
from ninefold.jobs.live import PartnerHalf
from ninefold.models.registry import Version, model_key
from ninefold.party.accounts import LiveUse
from ninefold.party.budgets import today
from ninefold.party.party import Party
from ninefold.party.serving_consent import NO_HALF, NO_ROWS, ServingConsent, held_half, held_tables
from ninefold.psi import lookup, ristretto
from ninefold.stage.channel import Channel, Peer
from ninefold.stage.outcome import LookUps, ServedRows
from ninefold.v1.psi_pb2 import Blinded
from ninefold.v1.serving_pb2 import Granted, OpenVersion, Places, VersionOpened
from ninefold_trainer.serving.allowance import Allowance
from ninefold_trainer.serving.model_cache import ModelCache
from ninefold_trainer.serving.request_body import MOST_ROWS

REPLACED_FOR = 600.0
"""A session that is open when its rows are replaced goes on for so many seconds, while the lead loads the new ones."""
log = logging.getLogger(__name__)

_AllowanceKey = tuple[str, str, LiveUse]


@dataclass
class _Opened:
    """What one session serves."""

    lead: str
    wanted: OpenVersion
    version: Version
    tables: list[ServedRows]
    consents: list[ServingConsent] = field(default_factory=list)
    ends_at: float = math.inf

    def allowance_keys(self, rows: ServedRows) -> list[_AllowanceKey]:
        use = LiveUse(rows.name, len(rows.lookups.kinds), rows.lookups.automatic) if rows.lookups else LiveUse()
        return [(self.lead, name, use) for name in (rows.data_set, *rows.joined)]


class PartnerServer:
    def __init__(self, party: Party, cache: ModelCache) -> None:
        self._party, self._cache = party, cache
        self._allowances: dict[_AllowanceKey, Allowance] = {}
        self._open: dict[Channel, _Opened] = {}

    async def serve(self, channel: Channel, lead: Peer) -> None:
        try:
            await self._serve(channel, lead, await channel.receive(lead, OpenVersion))
        finally:
            self._open.pop(channel, None)

    def serves_rows(self, channel: Channel) -> bool:
        """Whether the session holds a copy of this party's rows."""
        return channel in self._open and not self._open[channel].tables[0].lookups

    async def refresh(self) -> list[Channel]:
        """Reads the rules again, and returns the channels of the sessions whose versions or rows are gone."""
        ended = []
        for channel, opened in list(self._open.items()):
            await self._read_consents(opened)
            version = await held_half(self._party, opened.lead, opened.wanted.model, opened.wanted.key)
            if version and held_tables(version, opened.wanted.tables) is None:
                opened.ends_at = min(opened.ends_at, time.monotonic() + REPLACED_FOR)
            if version is None or time.monotonic() > opened.ends_at:
                ended.append(channel)
        for key, allowance in list(self._allowances.items()):
            await allowance.refresh()
            used = (one.allowance_keys(rows) for one in self._open.values() for rows in one.tables)
            if allowance.settled and not any(key in keys for keys in used):
                del self._allowances[key]
        return ended

    async def _serve(self, channel: Channel, lead: Peer, wanted: OpenVersion) -> None:
        try:
            opened = await self._admit(channel, lead.party, wanted)
            half = None if opened.tables[0].lookups else await self._load(opened)
        except NinefoldError as error:
            log.warning("Cannot serve %s: %s", lead.party, error)
            await channel.send(lead, VersionOpened(refusal=error.public))
            return
        await self._cache.note_use(model_key(lead.party, wanted.model), opened.version)
        await channel.send(lead, VersionOpened())
        if half:
            await self._serve_rows(channel, lead, opened, half)
        elif lookups := opened.tables[0].lookups:
            await self._serve_look_ups(channel, lead, opened, lookups)

    async def _admit(self, channel: Channel, lead: str, wanted: OpenVersion) -> _Opened:
        version = await held_half(self._party, lead, wanted.model, wanted.key)
        if not (version and (tables := held_tables(version, wanted.tables))):
            cause = NO_ROWS if version else NO_HALF
            raise InputError(f"{cause.capitalize()}.", public=cause)
        opened = self._open[channel] = _Opened(lead, wanted, version, tables)
        await self._read_consents(opened)
        for key in (key for rows in tables for key in opened.allowance_keys(rows)):
            allowance = self._allowances.setdefault(key, Allowance(self._party, *key))
            if allowance.rules is None:
                await allowance.refresh()
        return opened

    async def _read_consents(self, opened: _Opened) -> None:
        opened.consents = [await ServingConsent.read(self._party, opened.version, rows) for rows in opened.tables]

    async def _load(self, opened: _Opened) -> PartnerHalf:
        build = partial(PartnerHalf, self._party.name, self._party.home.secret)
        half = await self._cache.load(build, opened.version, opened.tables)
        if half.origin != opened.wanted.origin:
            raise InputError("The halves differ.", public="the parties hold halves of different versions")
        return half

    async def _serve_look_ups(self, channel: Channel, lead: Peer, opened: _Opened, lookups: LookUps) -> NoReturn:
        key, kinds = ristretto.scalar_from(lookups.key(self._party.home.secret)), len(lookups.kinds)
        while True:
            points = (await channel.receive(lead, Blinded)).points
            rows = lookup.count(points, lead.party, most=MOST_ROWS * kinds, step=kinds) // kinds
            granted = await self._grant(opened, np.ones(rows, np.bool_), np.zeros(rows, np.int64))
            allowed = sum(granted.flags) * kinds * ristretto.POINT_BYTES
            granted.points = lookup.answer(key, points[:allowed], lead.party)
            await channel.send(lead, granted)

    async def _serve_rows(self, channel: Channel, lead: Peer, opened: _Opened, half: PartnerHalf) -> NoReturn:
        endpoint = await half.open(channel, lead)
        while True:
            raw = (await channel.receive(lead, Places)).places
            if len(raw) % 16 or not 0 < len(raw) <= 16 * MOST_ROWS:
                raise ProtocolError(f"{lead.party} asked for no whole number of rows, or for too many.")
            table_indices, row_indices = np.frombuffer(raw, "<i8").reshape(-1, 2).T
            flags = half.present(table_indices, row_indices, lead)
            await channel.send(lead, await self._grant(opened, flags, table_indices))
            if flags.any():
                await endpoint.send(table_indices[flags], row_indices[flags])

    async def _grant(self, opened: _Opened, flags: NDArray[np.bool_], table_indices: NDArray[np.int64]) -> Granted:
        """Clears the flags of the rows that the rules and budgets do not allow. Those are each table's last."""
        refusal = ""
        for index, consent in enumerate(opened.consents):
            own = np.flatnonzero(flags & (table_indices == index))
            if len(own) and (breach := consent.refusal(today())):
                flags[own], own, refusal = False, own[:0], breach
            for allowance in map(self._allowances.__getitem__, opened.allowance_keys(consent.rows)):
                if len(own) and (allowed := await allowance.take(len(own))) < len(own):
                    flags[own[allowed:]], own, refusal = False, own[:allowed], allowance.refusal
        seconds = min(consent.cache_seconds for consent in opened.consents)
        return Granted(flags=flags.tobytes(), cache_seconds=seconds, refusal=refusal)
