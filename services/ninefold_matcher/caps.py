"""The owner's caps on the IDs that another party may try against a data set."""

from ninefold.errors import InputError
from ninefold.spec.table import CAPS
from ninefold.work.channel import Peer
from ninefold.work.step import Step

MOST_SPARE_ROOM = 2
"""Messages are padded, and a party that cheats could fill the padding. Room beyond this many times its IDs counts."""


def due(ids: int, room: int, part: int, parts: int) -> int:
    """What one part adds, for a party that says it has `ids` in all, and whose messages have `room` in each part."""
    whole = max(ids, room * parts // MOST_SPARE_ROOM)
    return whole * (part + 1) // parts - whole * part // parts


async def foresee(step: Step, peer: Peer, ids: int) -> None:
    """Refuses a match that would be stopped half way, before any of it is revealed."""
    tried = await step.count_tried(peer, 0)
    _refuse_beyond(step, peer, ids, tried)


async def charge(step: Step, peer: Peer, ids: int) -> None:
    """Comes before the answer to those IDs. A part that is repeated counts again, since it could hold others."""
    tried = await step.count_tried(peer, ids)
    try:
        _refuse_beyond(step, peer, ids, (tried[0] - ids, tried[1] - ids))
    except InputError:
        await step.count_tried(peer, -ids)
        raise


def _refuse_beyond(step: Step, peer: Peer, ids: int, tried: tuple[int, int]) -> None:
    for key, before, when in zip(CAPS, tried, ("in this job", "in all"), strict=True):
        if ids and (cap := getattr(step.source.options, key)) is not None and before + ids > cap:
            raise InputError(
                f'{peer.party} would try {ids:,} IDs against "{step.source.name}", having tried {before:,} {when}, '
                f"and `{key}` is {cap:,}. To allow it, register the data set with a higher cap and resume the job.",
                public=f"{peer.party} would try more IDs {when} than its cap allows",
            )
