"""The stage `train`. Importing this module loads torch."""

from ninefold.errors import InputError
from ninefold.jobs.train import lead
from ninefold.nn.devices import choose_device
from ninefold.nn.process_group import ProcessGroup
from ninefold.protection.encrypted import training as one_pass
from ninefold.protection.plain import training as split
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.shares import on_all_workers
from ninefold.tables.snapshot import SnapshotFile

train = on_all_workers


async def share(context: StageContext, rank: int) -> Outcome:
    settings = context.terms.training
    assert settings is not None
    role = lead.train if context.leads else one_pass.partner if settings.level.one_pass else split.partner
    if not (context.leads or context.earlier["match"].features):
        raise InputError(
            f"{context.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    with (
        SnapshotFile.open(context.storage, context.rows_of("match")) as snapshot,
        ProcessGroup(rank, settings.workers, choose_device(context, rank)).joined(context) as group,
    ):
        return await role(context, group, settings, snapshot)
