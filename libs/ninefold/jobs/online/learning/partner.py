"""A partner's side of online learning: it follows the lead's orders, and believes none of them.

A partner learns which of its people have events, how many and in what order. In a split network it sends activations,
and learns their gradients and which versions are in use. Under `plain` those gradients give the labels away, and it is
also asked again for each event whose label came late. Under `encrypted` it receives only ciphertexts besides.
"""

from collections.abc import Awaitable, Callable

from ninefold.errors import ProtocolError
from ninefold.jobs.online.learning import state
from ninefold.jobs.online.learning.halves import LayerHalf, SplitHalf
from ninefold.jobs.online.section import Online
from ninefold.stage.charges import OfferedIds
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.online_pb2 import Order


async def learn(
    context: StageContext, settings: Online, snapshot: SnapshotFile, match: Callable[[], Awaitable[None]] | None = None
) -> Outcome:
    """`snapshot` is that of the stage `match`. For a stream, `match` answers one `lead.ask_to_match`."""
    saved, half = await state.restore(context), None
    while True:
        order = await context.channel.receive(context.lead, Order)
        what, idle = order.WhichOneof("what"), half is None or half.idle
        if what == "match" and match and idle:
            await match()
        elif what == "plan" and not half:
            if settings.stream and not context.stored_model:  # A warm start waits for only one event.
                await context.budgets.spend(context.lead, OfferedIds(order.first_ids))
            half = (LayerHalf if settings.level.one_pass else SplitHalf)(context, settings, snapshot, order.plan)
            if saved:
                saved.load(half)
        elif what == "checkpoint" and half and idle and order.checkpoint == half.checkpoints + 1:
            half.checkpoints += 1
            await half.meter.settle()
            await state.save(context, half.checkpoints, half)
        elif what == "publish" and half and idle and half.version < order.publish < 2**53:
            await half.publish(order.publish)
        elif what == "end" and half and idle and not settings.stream:
            return Outcome(report=half.report())
        elif not (half and await half.follow(order)):
            raise ProtocolError(f"{context.lead.party} sent an order that the protocol does not have at this point.")
