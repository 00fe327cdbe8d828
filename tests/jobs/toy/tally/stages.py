"""The stage `tally`, with one function for each role."""

import pyarrow.compute as pc
from google.protobuf.wrappers_pb2 import Int64Value
from ninefold.jobs.tally.report import TallySection
from ninefold.jobs.tally.section import Tally

from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import FEATURE, SnapshotFile


async def tally(context: StageContext) -> Outcome:
    return await (lead if context.leads else partner)(context)


async def lead(context: StageContext) -> Outcome:
    total = await context.channel.receive(context.partners[0], Int64Value)
    return Outcome(report={TallySection.key: TallySection(total=total.value).model_dump()})


async def partner(context: StageContext) -> Outcome:
    unit = context.terms.require(Tally).round_to
    with SnapshotFile.open(context.storage, context.rows_of("match")) as snapshot:
        tables = snapshot.tables([FEATURE + "amount"], 0, snapshot.matched)
        total = sum(pc.sum(table[0], min_count=0).as_py() for _, table in tables)
    await context.channel.send(context.lead, Int64Value(value=unit * round(total / unit)))
    return Outcome()
