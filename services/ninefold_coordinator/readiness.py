"""Before a promotion, the lead asks each partner whether it would serve the version."""

import asyncio
import secrets
import time

from pydantic import BaseModel

from ninefold.models.registry import Version, model_key
from ninefold.partner_words import printable
from ninefold.party.budgets import today
from ninefold.party.party import Party
from ninefold.party.serving_consent import NO_HALF, NO_ROWS, ServingConsent, held_tables
from ninefold.store.table import Table
from ninefold.v1.control_pb2 import Control, Inquiry, Readiness
from ninefold_coordinator.control_messages import send_control

ANSWER_WITHIN = 10.0
SETTLING_FOR = 3.0
"""A partner hears a moment after the lead that a job has succeeded, so what it lacks so soon it may yet get."""
_LOOK_EVERY = 0.02


class Reply(BaseModel):
    """Its key is PARTNER/INQUIRY. Only the replica that asks adds or removes a row."""

    given: bool = False
    refusal: str = ""
    """Why the partner would not serve the version, if it would not."""
    outdated: bool = False


async def ask(party: Party, partner: str, name: str, version: Version, tables: list[str]) -> Reply:
    if await party.partners.get(partner) is None:
        return Reply(given=True, refusal=f"it is no longer a partner of {party.name}")
    if not ((link := await party.links.get(partner)) and link.connected):
        return Reply()
    inquiry = Control(inquiry=Inquiry(model=name, key=version.partners_key, tables=tables))
    changed = max(version.created, version.lookups.revision / 1000 if version.lookups else 0)
    while True:
        asked_at = time.time()
        reply = await _ask_once(party, partner, inquiry)
        if reply.refusal not in (NO_HALF, NO_ROWS) or not changed <= asked_at < changed + SETTLING_FOR:
            return reply
        await asyncio.sleep(10 * _LOOK_EVERY)


async def _ask_once(party: Party, partner: str, inquiry: Control) -> Reply:
    replies, name = _replies(party), secrets.token_hex(8)
    key, deadline = f"{partner}/{name}", time.monotonic() + ANSWER_WITHIN
    await replies.put(key, Reply())
    try:
        await send_control(party, partner, name, inquiry)
        while (reply := await replies.get(key)) and not reply.given and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY)
        return reply or Reply()
    finally:
        await replies.put(key, None)


async def answer(party: Party, lead: str, name: str, inquiry: Inquiry) -> None:
    await send_control(party, lead, name, Control(readiness=await _readiness(party, lead, inquiry)))


async def hear(party: Party, partner: str, name: str, readiness: Readiness) -> None:
    reply = Reply(given=True, refusal=printable(readiness.refusal), outdated=readiness.outdated)
    await _replies(party).update(f"{partner}/{name}", lambda row: row and reply)


async def _readiness(party: Party, lead: str, inquiry: Inquiry) -> Readiness:
    model = await party.models.get(model_key(lead, inquiry.model))
    if model is None or (version := model.partners_half(inquiry.key)) is None:
        return Readiness(refusal=NO_HALF)
    if (tables := held_tables(version, inquiry.tables)) is None:
        return Readiness(refusal=NO_ROWS)
    refusals = [(await ServingConsent.read(party, version, rows)).refusal(today()) for rows in tables]
    if refusals and all(refusals):
        return Readiness(refusal=refusals[0])
    return Readiness(outdated=bool(tables) and model.has_older_rows(version))


def _replies(party: Party) -> Table[Reply]:
    return Table(party.store, "replies", Reply)
