"""Charges a stream's jointly scored events to the day's predictions. A replayed file is charged before it starts."""

import time

from ninefold.stage.charges import EventsCharge
from ninefold.stage.context import StageContext

_CHARGE_EVERY = 1.0


class EventMeter:
    """Under a budget, every batch is charged before it is scored. Otherwise the store is written once a second."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._peers = context, context.peers if context.terms.endless else []
        self._owed, self._limited, self._looked_at = 0, False, -float("inf")

    async def add(self, events: int) -> None:
        self._owed += events
        if due := time.monotonic() >= self._looked_at + _CHARGE_EVERY:
            demands = [await self._context.budgets.demands(peer) for peer in self._peers]
            self._limited, self._looked_at = any(one.limits_predictions for one in demands), time.monotonic()
        if due or self._limited:
            await self.settle()

    async def settle(self) -> None:
        for peer in self._peers if self._owed else ():
            await self._context.budgets.spend(peer, EventsCharge(self._owed))
        self._owed = 0
