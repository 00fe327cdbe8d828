"""The checkpoint barrier. At points that all parties know, the lead looks at its clock and says whether to save.

The answer follows the lead's last message without a wait, so a barrier with no checkpoint costs no round trip.
"""

from collections.abc import Callable, Mapping

from torch import Tensor

from ninefold.errors import ProtocolError
from ninefold.nn import checkpointing
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.context import StageContext
from ninefold.v1.learn_pb2 import Pause

State = Callable[[], Mapping[str, Tensor]]


async def _save(context: StageContext, group: ProcessGroup, number: int, state: State) -> None:
    with context.observer.span("checkpoint", step=number):
        await checkpointing.save(context.checkpoints, number, state(), group)


class LeadBarrier:
    def __init__(self, context: StageContext, group: ProcessGroup, state: State, work_done: Callable[[], int]) -> None:
        """`work_done` grows between any two barriers, and numbers the checkpoint."""
        self._context = context
        self._group = group
        self._state = state
        self._work_done = work_done

    async def together(self) -> None:
        """Passes a barrier that partners expect in `PartnerBarrier.together`."""
        if checkpointing.due(self._context.checkpoints, self._group):
            await self._save()
        else:
            await self._tell(0)

    async def alone(self) -> None:
        """Passes a barrier in work that needs no partner. They `stand_by`, since all parties save or none does."""
        if checkpointing.due(self._context.checkpoints, self._group):
            await self._save()

    async def release(self) -> None:
        """Ends the partners' `stand_by`."""
        await self._tell(0)

    async def _save(self) -> None:
        await self._tell(self._work_done())
        await _save(self._context, self._group, self._work_done(), self._state)

    async def _tell(self, checkpoint: int) -> None:
        for partner in self._context.checkpoints.partners:
            await self._context.channel.send(partner, Pause(checkpoint=checkpoint))


class PartnerBarrier:
    def __init__(self, context: StageContext, group: ProcessGroup, state: State) -> None:
        self._context = context
        self._group = group
        self._state = state
        self._latest = 0

    async def together(self) -> bool:
        """Saves if the lead says so, and tells whether it did."""
        checkpoint = (await self._context.channel.receive(self._context.lead, Pause)).checkpoint
        self._group.told(self._context.lead, *divmod(checkpoint, 2**32))
        if not checkpoint:
            return False
        if checkpoint <= self._latest:
            raise ProtocolError(f"{self._context.lead.party} asked for checkpoint {checkpoint} after {self._latest}.")
        self._latest = checkpoint
        await _save(self._context, self._group, checkpoint, self._state)
        return True

    async def stand_by(self) -> None:
        """Joins in the lead's checkpoints while it works alone."""
        while await self.together():
            pass
