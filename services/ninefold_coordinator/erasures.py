"""Carries a partner's `forget` to the lead, which deletes those people's entries from its look-ups.

Each party keeps a row of the store until its own part is done, so a crash or an outage only delays it.
"""

import asyncio
import contextlib
import time
from typing import NoReturn

from ninefold.errors import ProtocolError
from ninefold.models.registry import RegisteredModel, model_key
from ninefold.party.party import Party
from ninefold.party.records import Erasure
from ninefold.tasks import contained, every
from ninefold.v1 import control_pb2
from ninefold_coordinator.control_messages import send_control

LOOK_EVERY, FIRST_PAUSE, LONGEST_PAUSE = 0.5, 5.0, 600.0


async def run(party: Party) -> NoReturn:
    again: dict[str, tuple[float, float]] = {}
    """When each row is tried again, and the pause after that."""

    async def tend() -> None:
        rows = await party.erasures.all()
        for name in again.keys() - rows.keys():
            del again[name]
        for name, row in rows.items():
            due, pause = again.get(name, (0, FIRST_PAUSE))
            if time.monotonic() >= due:
                again[name] = time.monotonic() + pause, min(2 * pause, LONGEST_PAUSE)
                with contained("delete entries from look-ups"):
                    await (_delete if row.lead == party.name else _send)(party, name, row)

    await every(LOOK_EVERY, "delete entries from look-ups", tend)


async def hear(party: Party, partner: str, job: str, message: control_pb2.Erasure) -> None:
    if len(message.name) > 64:
        raise ProtocolError("it gave too long a name to some entries to delete")
    row = Erasure(lead=party.name, partner=partner, model=message.model, job=job, tags=message.tags.hex())
    await party.erasures.put(f"{partner}/{message.name}", row)
    receipt = control_pb2.ErasureReceived(name=message.name)
    await send_control(party, partner, job, control_pb2.Control(erasure_received=receipt))


async def hear_receipt(party: Party, lead: str, receipt: control_pb2.ErasureReceived) -> None:
    await party.erasures.update(receipt.name, lambda row: None if row is None or row.lead == lead else row)


async def _send(party: Party, name: str, row: Erasure) -> None:
    if await party.partners.get(row.lead) is None:
        await party.erasures.put(name, None)
        return
    message = control_pb2.Erasure(name=name, model=row.model, tags=bytes.fromhex(row.tags))
    await send_control(party, row.lead, row.job, control_pb2.Control(erasure=message))


async def _delete(party: Party, name: str, row: Erasure) -> None:
    from ninefold.models import entry_blocks  # which loads numpy

    def count_erasure(model: RegisteredModel | None) -> RegisteredModel | None:
        """This has the replicas load the entries again."""
        for lookups in model.lookups_of(row.job) if model else ():
            lookups.erasures += 1
        return model

    model = await party.models.get(key := model_key(party.name, row.model))
    if not (found := model.lookups_of(row.job) if model else []) or row.partner not in found[0].blocks:
        await party.erasures.put(name, None)
        return
    entries = 0
    with contextlib.suppress(FileNotFoundError):  # A refresh has come between.
        entries = await asyncio.to_thread(
            entry_blocks.delete, party.storage, found[0].blocks[row.partner], bytes.fromhex(row.tags)
        )
    await party.models.update(key, count_erasure)
    done = party.erasures.write(name, None)
    await party.audit.add("entries deleted", done, model=row.model, partner=row.partner, entries=entries)
