"""A policy's action for each row of a table."""

from typing import Any

import pyarrow as pa
from torch import Tensor

from ninefold.jobs.policy.actions import mask_of
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import NO_ACTION, SnapshotFile


class Chooser:
    def __init__(self, objective: PolicyObjective, snapshot: SnapshotFile) -> None:
        self._objective, self._snapshot = objective, snapshot
        self._limited, self._names = "allowed" in snapshot.columns, pa.array(objective.classes, pa.string())
        self.columns = {"action": self._names[:0]}

    def __call__(self, outputs: Tensor, first: int) -> tuple[dict[str, Any], None]:
        """Of the snapshot's rows from `first` on."""
        allowed = None
        if self._limited:
            tables = self._snapshot.tables(["allowed"], first, first + len(outputs))
            allowed = pa.concat_tables(table for _, table in tables)["allowed"]
        chosen = self._objective.choose(outputs, mask_of(allowed, self._objective.classes, len(outputs)))
        return {"action": self._names.take(pa.array(chosen, mask=chosen == NO_ACTION))}, None

    def warnings(self) -> list[str]:
        objective, snapshot = self._objective, self._snapshot
        if not self._limited:
            unset = (
                "The policy's log limited the actions of its rows, and `allowed` is not set here, so all were allowed."
            )
            return [unset] * ("allowed" in objective.columns)
        tables = snapshot.tables(["allowed"], 0, snapshot.rows)
        masks = (objective.possible(mask_of(table["allowed"], objective.classes, len(table))) for _, table in tables)
        count = sum(int((~mask.any(1)).sum()) for mask in masks)
        return [f"No action of the policy is allowed on {counted(count, 'row')}, whose `action` is empty."] * bool(
            count
        )
