"""A partner's side of live predictions. `partner_client` is the lead's side.

The partner learns which matched rows are asked for, and when. It sends their activations or masks, and learns
no answer.
"""

import logging
from functools import partial

import numpy as np

from ninefold.errors import InputError, NinefoldError, ProtocolError
from ninefold.jobs.live import PartnerHalf
from ninefold.models.registry import Version, model_key
from ninefold.party.party import Party
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.serving_pb2 import Granted, OpenVersion, Places, VersionOpened
from ninefold_trainer.serving.allowance import Allowance
from ninefold_trainer.serving.model_cache import ModelCache
from ninefold_trainer.serving.request_body import MOST_ROWS

log = logging.getLogger(__name__)


class PartnerServer:
    def __init__(self, party: Party, cache: ModelCache) -> None:
        self._party, self._cache = party, cache
        self._allowances: dict[tuple[str, str], Allowance] = {}
        self._versions: dict[Channel, tuple[str, str]] = {}
        """The model and the version's key that each session serves."""

    async def serve(self, channel: Channel, lead: Peer) -> None:
        try:
            await self._serve(channel, lead, await channel.receive(lead, OpenVersion))
        finally:
            self._versions.pop(channel, None)

    async def refresh(self) -> list[Channel]:
        """Reads the rules again, and returns the channels of the sessions whose versions have been erased."""
        for allowance in list(self._allowances.values()):
            await allowance.refresh()
        return [channel for channel, about in list(self._versions.items()) if not await self._find(*about)]

    async def _serve(self, channel: Channel, lead: Peer, wanted: OpenVersion) -> None:
        try:
            version = await self._admit(lead.party, wanted)
            self._versions[channel] = model_key(lead.party, wanted.model), wanted.key
            served = {rows.name: rows for rows in version.served}
            tables = [served[name] for name in wanted.tables]
            allowances = [
                (index, await self._allowance(lead.party, name))
                for index, rows in enumerate(tables)
                for name in (rows.data_set, *rows.joined)
            ]
            half = await self._cache.load(
                partial(PartnerHalf, self._party.name, self._party.home.secret), version, tables
            )
            if half.origin != wanted.origin:
                raise InputError("The halves differ.", public="the parties hold halves of different versions")
        except NinefoldError as error:
            log.warning("Cannot serve %s: %s", lead.party, error)
            await channel.send(lead, VersionOpened(refusal=error.public))
            return
        await self._cache.note_use(model_key(lead.party, wanted.model), version)
        await channel.send(lead, VersionOpened())
        endpoint = await half.open(channel, lead)

        while True:
            raw = (await channel.receive(lead, Places)).places
            if len(raw) % 16 or not 0 < len(raw) <= 16 * MOST_ROWS:
                raise ProtocolError(f"{lead.party} asked for no whole number of rows, or for too many.")
            table_indices, row_indices = np.frombuffer(raw, "<i8").reshape(-1, 2).T
            granted, refusal = half.present(table_indices, row_indices, lead), ""
            for index, allowance in allowances:
                if len(own := np.flatnonzero(granted & (table_indices == index))):
                    allowed = 0 if allowance.refusal(version.half.settings) else await allowance.take(len(own))
                    granted[own[allowed:]] = False
                    if allowed < len(own):
                        refusal = allowance.refusal(version.half.settings)
            seconds = min((one.rules.cache_seconds or 0) if one.rules else 0 for _, one in allowances)
            await channel.send(lead, Granted(flags=granted.tobytes(), cache_seconds=seconds, refusal=refusal))
            if granted.any():
                await endpoint.send(table_indices[granted], row_indices[granted])

    async def _admit(self, lead: str, wanted: OpenVersion) -> Version:
        version = await self._find(model_key(lead, wanted.model), wanted.key)
        names = set(wanted.tables)
        if not (
            version and names and len(names) == len(wanted.tables) and names <= {one.name for one in version.served}
        ):
            cause = "it does not hold its half of that version, or its rows"
            raise InputError(f"{cause.capitalize()}.", public=cause)
        return version

    async def _find(self, model: str, key: str) -> Version | None:
        row = await self._party.models.get(model)
        return row.partners_half(key) if row else None

    async def _allowance(self, lead: str, data_set: str) -> Allowance:
        allowance = self._allowances.setdefault((lead, data_set), Allowance(self._party, lead, data_set))
        await allowance.refresh()
        return allowance
