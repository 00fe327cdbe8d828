"""A partner's side of training. `lead` is the other side, in the same order.

A partner learns each matched row's role, the gradient of each training row's activations, and which epochs were the
best so far. Under `plain`, those gradients give the labels away. It sends activations and their mean and variance.
"""

from ninefold.errors import InputError, ProtocolError
from ninefold.learn import scoring
from ninefold.learn.fitting import PartnerFit
from ninefold.learn.model import JOINT, Model
from ninefold.learn.network import Bottom, Design
from ninefold.learn.objectives import Objective
from ninefold.learn.pauses import PartnerPauses, restore
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded, Stream
from ninefold.learn.team import Team
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import Activations, Gradients, TrainingPlan, Verdict
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    saved, kinds = await restore(step, team), step.earlier["match"].features
    if not kinds:
        raise InputError(
            f"{step.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    plan = await step.channel.receive(step.lead, TrainingPlan) if team.first else TrainingPlan()
    plan = TrainingPlan.FromString(team.message(plan.SerializeToString()))
    schedule = Schedule.accept(plan, settings, snapshot.matched)
    design = Design(settings, plan.outputs, step.modules.get(step.source.name), team)
    earlier = Model.to_start_from(step, design, classes=[])
    rows = Encoded.of(step, team, snapshot, kinds, schedule.roles, earlier.encoders[JOINT] if earlier else None)
    bottom = Bottom(rows.encoder, design, step.terms.parties.index(step.party))
    if earlier:
        bottom.start_from(earlier.bottom(step.party))
    fit = PartnerFit(bottom, design, rows, schedule)
    if saved:
        fit.load_state_dict(saved)
    del saved, earlier
    pauses = PartnerPauses(step, team, fit.state_dict)

    await pauses.stand_by()  # while the lead fits its own model
    await _fit(step, fit, pauses)
    await _offer(step, fit, fit.kept, rows.holdout)

    model = Model.begin(step, design, Objective())
    model.add(JOINT, rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    half = model.save(step.storage, step.folders.model("model.safetensors"), kinds, metrics={})
    return Outcome(report={"train": {**fit.report(), "weights_sha256": half.weights_sha256}}, model=half)


async def _fit(step: Step, fit: PartnerFit, pauses: PartnerPauses) -> None:
    """Keeps depth + 1 batches in flight. Which weights a batch meets follows from its step alone, never from timing."""
    schedule = fit.schedule
    dtype, window = DTYPES[schedule.settings.wire], schedule.depth + 1

    async def run_ahead(number: int) -> None:
        await step.channel.send(step.lead, Activations(step=number, values=pack(fit.run_ahead(number), dtype)))

    while True:
        span = schedule.span(fit.cursor.step)
        epoch_ended = schedule.follows_epoch(span.start)
        if epoch_ended and schedule.stops_early:
            await _offer(step, fit, fit.average, fit.rows.validation)
        for number in span[:window]:  # before the verdict comes, which saves a round trip an epoch
            await run_ahead(number)
        if epoch_ended and await _end_epoch(step, fit):
            return
        for number in span:
            message = await step.channel.receive(step.lead, Gradients)
            expect(step.lead, "step", message.step, number)
            fit.learn(unpack(message.values, step.lead, fit.rows_awaited, fit.design.cut_width, dtype))
            if number + window in span:
                await run_ahead(number + window)
            step.progress(schedule.share_done(fit.cursor.step))
        await pauses.together()


async def _end_epoch(step: Step, fit: PartnerFit) -> bool:
    """Keeps the weights if the lead says that they are the best so far, and tells whether training is over."""
    epoch = fit.epochs_done
    keep = stop = epoch == fit.schedule.epochs
    if fit.schedule.stops_early:
        verdict = await step.channel.receive(step.lead, Verdict)
        expect(step.lead, "epoch", verdict.epoch, epoch)
        if stop and not verdict.stop:
            raise ProtocolError(f"{step.lead.party} asked for more than the {epoch} epochs of its plan.")
        keep, stop = verdict.keep, verdict.stop
        fit.team.told(step.lead, keep, stop)
    if keep:
        fit.keep()
    step.log(f"Epoch {epoch}: trained on {fit.schedule.training:,} rows")
    return stop


async def _offer(step: Step, fit: PartnerFit, bottom: Bottom, rows: Stream) -> None:
    """Lets the lead evaluate these weights on these rows."""
    await scoring.send_moments(step.channel, step.lead, bottom, fit.rows.training)
    await scoring.contribute(step.channel, step.lead, bottom, rows.chunks())
