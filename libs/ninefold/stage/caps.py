"""Counts the IDs that another party tries against a data set, for the owner's caps."""

from ninefold.stage.channel import Peer
from ninefold.stage.charges import IdsCharge
from ninefold.stage.context import StageContext

MOST_SPARE_ROOM = 2
"""Messages are padded, and a party could fill the padding with IDs. Room beyond this many times its IDs counts."""


def due(ids: int, room: int, part: int, parts: int) -> int:
    """The IDs that one part is charged, for a party that claims `ids` in all and has `room` in each part's messages."""
    return max(ids * (part + 1) // parts - ids * part // parts, -(-room // MOST_SPARE_ROOM))


async def foresee(context: StageContext, peer: Peer, ids: int, own_ids: int = 0) -> None:
    """Refuses a match that would be stopped half way, before any of it is revealed."""
    await context.budgets.spend(peer, IdsCharge(ids, own_ids), commit=False)


async def charge(context: StageContext, peer: Peer, ids: int, own_ids: int = 0, padding: int = 0) -> None:
    """Call this before answering those IDs. A part that is repeated counts again, since it could hold other IDs."""
    await context.budgets.spend(peer, IdsCharge(ids, own_ids, padding))
