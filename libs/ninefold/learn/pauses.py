"""When parties save. At points that all know, the lead looks at its clock and says whether to.

The answer follows the lead's last message without a wait, so a pause with no checkpoint costs no round trip.
"""

from collections.abc import Callable, Mapping

import safetensors.torch
from torch import Tensor

from ninefold.errors import ProtocolError
from ninefold.learn.devices import storable
from ninefold.learn.team import Team
from ninefold.v1.learn_pb2 import Pause
from ninefold.work.step import Step

State = Callable[[], Mapping[str, Tensor]]


async def restore(step: Step, team: Team) -> dict[str, Tensor] | None:
    saved = await step.checkpoints.restore() if team.first else None
    number, attempt = team.numbers(*step.checkpoints.restored)[0]
    if number and not team.first:
        saved = step.checkpoints.read(number, attempt, team.rank)
    return None if saved is None else safetensors.torch.load(saved)


async def _save(step: Step, team: Team, number: int, state: State) -> None:
    with step.observer.span("checkpoint", step=number):
        saved = safetensors.torch.save(storable(state()))
        if not team.first:
            step.checkpoints.write(number, saved, team.rank)
        team.wait_for_all()
        if team.first:
            await step.checkpoints.save(number, saved)


class LeadPauses:
    def __init__(self, step: Step, team: Team, state: State, work_done: Callable[[], int]) -> None:
        """`work_done` grows between any two pauses, and numbers the checkpoint."""
        self._step = step
        self._team = team
        self._state = state
        self._work_done = work_done

    async def together(self) -> None:
        """A pause that partners expect, in `PartnerPauses.together`."""
        if self._due():
            await self._save()
        else:
            await self._tell(0)

    async def alone(self) -> None:
        """A pause in work that needs no partner. They `stand_by`, since a checkpoint is of all parties or none."""
        if self._due():
            await self._save()

    async def release(self) -> None:
        """Ends the partners' `stand_by`."""
        await self._tell(0)

    def _due(self) -> bool:
        """By the first worker's clock."""
        return bool(self._team.numbers(self._step.checkpoints.due())[0][0])

    async def _save(self) -> None:
        await self._tell(self._work_done())
        await _save(self._step, self._team, self._work_done(), self._state)

    async def _tell(self, checkpoint: int) -> None:
        for partner in self._step.checkpoints.partners:
            await self._step.channel.send(partner, Pause(checkpoint=checkpoint))


class PartnerPauses:
    def __init__(self, step: Step, team: Team, state: State) -> None:
        self._step = step
        self._team = team
        self._state = state
        self._latest = 0

    async def together(self) -> bool:
        """Saves if the lead says so, and tells whether it did."""
        checkpoint = (await self._step.channel.receive(self._step.lead, Pause)).checkpoint
        self._team.told(self._step.lead, *divmod(checkpoint, 2**32))
        if not checkpoint:
            return False
        if checkpoint <= self._latest:
            raise ProtocolError(f"{self._step.lead.party} asked for checkpoint {checkpoint} after {self._latest}.")
        self._latest = checkpoint
        await _save(self._step, self._team, checkpoint, self._state)
        return True

    async def stand_by(self) -> None:
        """Joins in the lead's checkpoints while it works alone."""
        while await self.together():
            pass
