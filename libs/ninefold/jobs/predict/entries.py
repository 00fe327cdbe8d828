"""Gives the lead each partner's entries for look-ups: a tag, and the partner's numbers under a pad.

The lead learns how many entries there are. It can find and open an entry only with the output of `psi.lookup` for that
ID, which it cannot make without the partner. A partner learns nothing. After an interruption, the lead asks only for
the blocks that it lacks.
"""

import hashlib

import numpy as np

from ninefold.errors import ProtocolError
from ninefold.jobs.match import tag_order
from ninefold.jobs.match.agreeing import MOST_IDS
from ninefold.jobs.predict.tagging import look_ups, scored_match
from ninefold.models import entry_blocks
from ninefold.models.file import Model
from ninefold.plurals import counted
from ninefold.psi import lookup
from ninefold.psi.slots import receive_tags
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import ModelHalf, Outcome
from ninefold.tables.snapshot import TAG, SnapshotFile
from ninefold.tasks import together
from ninefold.v1.learn_pb2 import EntryCount, ScoresWanted
from ninefold.v1.psi_pb2 import Tags

BLOCK_ENTRIES = 1 << 18


async def prepare(context: StageContext, model: Model, half: ModelHalf, outcome: Outcome) -> None:
    """Adds to the outcome of a batch prediction the rows from which the model is to be served."""
    data_set = context.terms.data(context.party, to_score=True)
    rows = context.earlier[scored_match(context)].served(context.folders.job, data_set)
    assert rows is not None
    rows.types = (half.rows.types if half.rows else {}) | rows.types  # A request may bring any column of either.
    rows.lookups = look_ups(context, salt=model.origin)
    if not context.leads:
        rows.path = context.rows_of("tag")
        counts = {context.party: await _give(context, model, rows.path, rows.lookups.key_name)}
    else:
        received = await together(*(_receive(context, model, partner) for partner in context.partners))
        by_partner = dict(zip(context.terms.partners, received, strict=True))
        rows.lookups.blocks = {partner: paths for partner, (_, paths) in by_partner.items()}
        counts = {partner: count for partner, (count, _) in by_partner.items()}
    for partner, count in counts.items():
        context.log(f"Prepared look-ups of {counted(count, 'ID')} of {partner}.")
    outcome.prepared, outcome.report["predict"]["lookups"] = rows, counts


async def _receive(context: StageContext, model: Model, partner: Peer) -> tuple[int, list[str]]:
    channel, storage = context.channel, context.storage
    offer = await channel.receive(partner, EntryCount)
    if offer.entries > MOST_IDS:
        raise ProtocolError(f"{partner.party} has more IDs than a match can have.")
    receive = await model.entry_receiver(context, partner, offer.entries)
    name = hashlib.sha256(repr((partner.party, model.origin, offer.entries, offer.table)).encode()).hexdigest()
    folder, blocks = f"{context.folders.checkpoints('entries')}/{name[:32]}", _blocks(offer.entries)
    paths, held = [f"{folder}/{number}" for number in range(len(blocks))], set(storage.files(folder))
    wanted = [number for number, path in enumerate(paths) if path not in held]
    await channel.send(partner, ScoresWanted(blocks=wanted))
    for number in wanted:
        tags = await receive_tags(channel, partner, len(blocks[number]) * lookup.TAG_BYTES)
        tag_order.require_order(tags, partner)
        entry_blocks.save(storage, paths[number], np.frombuffer(tags, lookup.TAG), await receive(len(blocks[number])))
        context.checkpoints.note_progress()
        context.progress((number + 1) / len(blocks))
    return offer.entries, paths


async def _give(context: StageContext, model: Model, path: str, key_name: str) -> int:
    channel, lead = context.channel, context.lead
    with SnapshotFile.open(context.storage, path) as entries:
        await channel.send(lead, EntryCount(entries=entries.rows, table=hashlib.sha256(key_name.encode()).digest()))
        send, blocks = await model.entry_sender(context, entries), _blocks(entries.rows)
        wanted = list((await channel.receive(lead, ScoresWanted)).blocks)
        if wanted != sorted(set(wanted)) or max(wanted, default=-1) >= len(blocks):
            raise ProtocolError(f"{lead.party} asked for entries that there are not.")
        for number in wanted:
            block = blocks[number]
            tables = entries.tables([TAG], block.start, block.stop)
            outputs = [output for _, table in tables for output in table[TAG].to_pylist()]
            await channel.send(lead, Tags(tags=lookup.tags_of(outputs).tobytes()))
            await send(block, lookup.pads_of(outputs, model.origin.encode(), model.entry_words(context.party)))
            context.progress((number + 1) / len(blocks))
        return entries.rows


def _blocks(entries: int) -> list[range]:
    return [range(start, min(start + BLOCK_ENTRIES, entries)) for start in range(0, entries, BLOCK_ENTRIES)]
