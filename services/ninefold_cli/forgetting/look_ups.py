"""Finds people's entries in the look-ups that this party has prepared for a lead. The coordinator sends their tags."""

import contextlib
import secrets

from ninefold.party.party import Party
from ninefold.party.records import Erasure
from ninefold.psi.lookup import TAG_BYTES
from ninefold.stage.outcome import ServedRows
from ninefold.tables.snapshot import TAG, SnapshotFile
from ninefold_cli.forgetting.outcome import Forgotten
from ninefold_cli.forgetting.search import Search

_TAGS_A_MESSAGE = 8192


async def ask_lead_to_delete(
    party: Party, model: str, lead: str, rows: ServedRows, search: Search, done: Forgotten
) -> None:
    """Call this before the rows are emptied. Each entry has all of its person's IDs, so one ID finds them all."""
    tags: list[str] = []
    with contextlib.suppress(FileNotFoundError), SnapshotFile.open(party.storage, rows.path) as entries:
        for _, table in entries.tables([*entries.id_names, TAG], 0, entries.rows):
            ids = {name: table[column] for column, name in entries.id_names.items()}
            theirs = table[TAG].filter(search.rows(ids, [rows.ids], len(table)))
            tags += [output[:TAG_BYTES].hex() for output in theirs.to_pylist()]
    for start in range(0, len(tags), _TAGS_A_MESSAGE):
        some = "".join(tags[start : start + _TAGS_A_MESSAGE])
        erasure = Erasure(lead=lead, partner=party.name, model=model, job=rows.name, tags=some)
        await party.erasures.put(secrets.token_hex(8), erasure)
    asked = {"lead": lead, "model": model, "entries": len(tags)}
    if tags and asked not in done.lookups:  # Several versions of a model may have look-ups.
        done.lookups.append(asked)
