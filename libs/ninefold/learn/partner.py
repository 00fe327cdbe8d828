"""A partner's side of training. `lead` is the other side, in the same order.

A partner learns each matched row's role, the gradient of each training row's activations, and which epochs were the
best so far. Under `plain`, those gradients give the labels away. It sends activations and their mean and variance.
"""

from ninefold.errors import InputError, ProtocolError
from ninefold.learn import scoring
from ninefold.learn.fitting import PartnerFit
from ninefold.learn.model import JOINT, Model
from ninefold.learn.network import Bottom
from ninefold.learn.pauses import PartnerPauses, restore
from ninefold.learn.sampling import Rows
from ninefold.learn.schedule import Schedule
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.spec.job import Train
from ninefold.tables.snapshot import Snapshot
from ninefold.v1.learn_pb2 import Activations, Gradients, TrainingPlan, Verdict
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, settings: Train, snapshot: Snapshot) -> Outcome:
    saved = await restore(step)
    if not snapshot.features.num_columns:
        raise InputError(
            f"{step.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    schedule = Schedule.accept(await step.channel.receive(step.lead, TrainingPlan), settings, snapshot.matched)
    fit = PartnerFit(snapshot, schedule, step.terms.parties.index(step.party))
    if saved:
        fit.load_state_dict(saved)
    pauses = PartnerPauses(step, fit.state_dict)

    await pauses.stand_by()  # while the lead fits its own model
    await _fit(step, fit, pauses)
    await _offer(step, fit, fit.kept, schedule.holdout)

    model = Model.begin(step, settings)
    model.add(JOINT, fit.encoder, fit.kept)
    half = model.save(step.storage, step.folders.model("model.safetensors"), step.earlier["match"].features, metrics={})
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
            await _offer(step, fit, fit.average, schedule.validation)
        for number in span[:window]:  # before the verdict comes, which saves a round trip an epoch
            await run_ahead(number)
        if epoch_ended and await _end_epoch(step, fit):
            return
        for number in span:
            message = await step.channel.receive(step.lead, Gradients)
            expect(step.lead, "step", message.step, number)
            fit.learn(unpack(message.values, step.lead, fit.rows_awaited, schedule.settings.bottom[-1], dtype))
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
    if keep:
        fit.keep()
    step.log(f"Epoch {epoch}: trained on {len(fit.schedule.training):,} rows")
    return stop


async def _offer(step: Step, fit: PartnerFit, bottom: Bottom, rows: Rows) -> None:
    """Lets the lead evaluate these weights on these rows."""
    await scoring.send_moments(step.channel, step.lead, bottom, fit.inputs, fit.schedule.training)
    await scoring.contribute(step.channel, step.lead, bottom, fit.inputs, rows)
