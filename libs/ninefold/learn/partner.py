"""A partner's side of training. `lead` is the other side, in the same order.

A partner learns each matched row's role, the gradient of each training row's activations, and which epochs were the
best so far. Under `plain`, those gradients give the labels away. It sends activations and their mean and variance.
Under `encrypted` it sees neither gradients nor activations.
"""

from typing import Any

from ninefold.errors import InputError, ProtocolError
from ninefold.learn import ends, people
from ninefold.learn.cut import PartnerEnd
from ninefold.learn.fitting import Fit
from ninefold.learn.model import JOINT, Model
from ninefold.learn.network import Design
from ninefold.learn.objectives import Objective
from ninefold.learn.pauses import PartnerPauses, restore
from ninefold.learn.policy import comparing
from ninefold.learn.protection.exposure import recoverable
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded, Stream
from ninefold.learn.team import Team
from ninefold.learn.wire import expect
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import TrainingPlan, Verdict
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    end = ends.at_partner(step, settings)
    saved, kinds = await restore(step, team), step.earlier["match"].features
    if not kinds:
        raise InputError(
            f"{step.source.name} has no column to learn from. Check its `features` or `ignore`.",
            public="its data set has no feature columns",
        )
    plan = await step.channel.receive(step.lead, TrainingPlan) if team.first else TrainingPlan()
    plan = TrainingPlan.FromString(team.message(plan.SerializeToString()))
    schedule = Schedule.accept(plan, settings, snapshot.matched)
    module, warnings = step.modules.get(step.source.name), []
    if module and settings.protection == "encrypted":
        module, warnings = (
            None,
            [f'Under "encrypted" a partner has no layers, so {module} was not used.'],
        )
    design = Design(settings, plan.outputs, module, team)
    earlier = Model.to_start_from(step, design, classes=[])
    with step.observer.span("encode"):
        rows = Encoded.of(step, team, snapshot, kinds, schedule.roles, earlier.encoders[JOINT] if earlier else None)
    fit = end.begin(design, rows, schedule, earlier)
    if saved:
        fit.load_state_dict(saved)
    del saved, earlier
    pauses = PartnerPauses(step, team, fit.state_dict)

    await end.open(fit.network)
    with step.observer.span("wait for the lead"):  # while it fits its own model
        await pauses.stand_by()
    with step.observer.span("fit jointly"):
        await _fit(step, fit, end, pauses)
    if settings.protection == "dp":  # where it does that afterwards
        await pauses.stand_by()
    if step.terms.policy and team.first:
        await comparing.partner(step, snapshot, rows.holdout)
    await _offer(fit, end, fit.kept, rows.holdout)
    exposure = recoverable(rows.encoder, rows.training.sample, fit.kept.cut(rows.training.sample))

    model = Model.begin(step, design, Objective())
    model.add(JOINT, rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    half = model.save(step.storage, step.folders.model("model.safetensors"), kinds, metrics={})
    people.record(step, snapshot, schedule.roles, half)
    report = {**fit.report(), "recoverable": exposure, "weights_sha256": half.weights_sha256}
    return Outcome(report={"train": report}, model=half, warnings=warnings)


async def _fit(step: Step, fit: Fit[Any], end: PartnerEnd, pauses: PartnerPauses) -> None:
    """Keeps depth + 1 batches in flight. Which weights a batch meets follows from its step alone, never from timing."""
    schedule, window = fit.schedule, fit.schedule.depth + 1
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        epoch_ended = schedule.follows_epoch(span.start)
        if epoch_ended and schedule.stops_early:
            await _offer(fit, end, fit.average, fit.rows.validation)
        for number in span[:window]:  # before the verdict comes, which saves a round trip an epoch
            await end.run_ahead(number)
        if epoch_ended and await _end_epoch(step, fit):
            fit.cursor.finished = True
            break
        for number in span:
            await end.learn(number)
            if number + window in span:
                await end.run_ahead(number + window)
            step.observer.stepped(number, pipelined=schedule.depth > 0)
            step.progress(schedule.share_done(fit.cursor.step))
        await pauses.together()


async def _end_epoch(step: Step, fit: Fit[Any]) -> bool:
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


async def _offer(fit: Fit[Any], end: PartnerEnd, network: object, rows: Stream) -> None:
    """Lets the lead evaluate these weights on these rows."""
    await end.send_moments(network, fit.rows.training)
    await end.contribute(network, rows.chunks())
