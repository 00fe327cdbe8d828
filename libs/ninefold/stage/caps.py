"""The owner's caps on the IDs that another party may try against a data set."""

from ninefold.errors import InputError
from ninefold.spec.table import CAPS
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext

MOST_SPARE_ROOM = 2
"""Messages are padded, and a party could fill the padding with IDs. Room beyond this many times its IDs counts."""


def due(ids: int, room: int, part: int, parts: int) -> int:
    """The IDs that one part is charged, for a party that claims `ids` in all and has `room` in each part's messages."""
    return max(ids * (part + 1) // parts - ids * part // parts, -(-room // MOST_SPARE_ROOM))


async def foresee(context: StageContext, peer: Peer, ids: int) -> None:
    """Refuses a match that would be stopped half way, before any of it is revealed."""
    tried = await context.count_tried(peer, 0)
    _refuse_beyond(context, peer, ids, tried)


async def charge(context: StageContext, peer: Peer, ids: int) -> None:
    """Call this before answering those IDs. A part that is repeated counts again, since it could hold other IDs."""
    await foresee(context, peer, ids)
    in_job, in_all = await context.count_tried(peer, ids)
    _refuse_beyond(context, peer, ids, (in_job - ids, in_all - ids))  # if another part or job came between


def _refuse_beyond(context: StageContext, peer: Peer, ids: int, tried: tuple[int, int]) -> None:
    for key, before, when in zip(CAPS, tried, ("in this job", "in all"), strict=True):
        if ids and (cap := getattr(context.source.options, key)) is not None and before + ids > cap:
            raise InputError(
                f'{peer.party} would try {ids:,} IDs against "{context.source.name}", having tried {before:,} {when}, '
                f"and `{key}` is {cap:,}. (Few IDs count as more, for their padding.) "
                "To allow it, register the data set with a higher cap and resume the job.",
                public=f"{peer.party} would try more IDs {when} than its cap allows",
            )
