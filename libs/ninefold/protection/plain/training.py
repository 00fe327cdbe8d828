"""Training of a split network under `plain` and `dp`, one function for each role. A sole party runs the lead's.

The lead learns each partner's cut-layer activations for the matched rows that have a label, in every epoch, and their
mean and variance. From those it can rebuild most columns. A partner learns each matched row's role, the gradient of
each training row's activations, and which epochs were the best so far. Under `plain`, the gradients give it the labels.
"""

import torch
from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.jobs.policy import comparing
from ninefold.jobs.policy.section import Policy
from ninefold.jobs.train.setup import Setup
from ninefold.models import people
from ninefold.models.file import JOINT, OWN, Model
from ninefold.nn import epochs
from ninefold.nn.checkpoint_barrier import LeadBarrier, PartnerBarrier, restore
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.fitting import LeadFit, PartnerFit
from ninefold.nn.network import Bottom, Design, first_key
from ninefold.nn.objectives import Objective
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.schedule import Schedule
from ninefold.nn.wire import expect
from ninefold.protection.plain.endpoints import LeadEndpoint, PartnerEndpoint
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import TrainingPlan, Verdict

_LEAD_WIDTH = "lead_width"


def widens(saved: dict[str, Tensor] | None) -> bool:
    """Whether the lead's networks have a width of their own, which those in a checkpoint of format 3 lack."""
    return saved is None or _LEAD_WIDTH in saved


async def lead(
    context: StageContext, group: ProcessGroup, setup: Setup, saved: dict[str, Tensor] | None
) -> tuple[dict[str, LeadFit], list[LeadEndpoint]]:
    """It empties `saved`."""
    for partner in context.partners if group.first else ():
        await context.channel.send(partner, setup.schedules[JOINT].plan(setup.design.outputs))
    with context.observer.span("encode"):
        fits = {part: setup.begin(part) for part in setup.schedules}
    endpoints = [LeadEndpoint(context, partner, fits[JOINT], setup.truth) for partner in context.partners]
    state = nn.ModuleDict({**fits, "ends": nn.ModuleList(endpoints)})
    if widens(saved):
        state.register_buffer(_LEAD_WIDTH, torch.tensor(setup.design.own_width))
    if saved:  # A checkpoint from a release without the audit leaves that empty.
        state.load_state_dict(state["ends"].state_dict(prefix="ends.") | saved)
        saved.clear()
    barrier = LeadBarrier(context, group, state.state_dict, lambda: sum(fit.cursor.step for fit in fits.values()))

    def progress() -> None:
        context.progress(sum(fit.share_done for fit in fits.values()) / len(fits))

    # The lead's own model has the true labels, which under `dp` must not decide how long partners wait for it.
    own_last = bool(endpoints) and setup.design.settings.level.hides_labels
    if not own_last:
        with context.observer.span("fit alone"):
            await epochs.run(context, fits[OWN], [], barrier.alone, progress, main=not endpoints)
    await barrier.release()
    if endpoints:
        with context.observer.span("fit jointly"):
            await epochs.run(context, fits[JOINT], endpoints, barrier.together, progress, main=True)
    if own_last:
        with context.observer.span("fit alone"):
            await epochs.run(
                context, fits[OWN], [], barrier.alone, progress, main=False, epochs=fits[JOINT].epochs_done
            )
        await barrier.release()
    return fits, endpoints


async def partner(context: StageContext, group: ProcessGroup, settings: Training, snapshot: SnapshotFile) -> Outcome:
    saved, kinds = await restore(context, group), context.earlier["match"].features
    plan = await context.channel.receive(context.lead, TrainingPlan) if group.first else TrainingPlan()
    plan = TrainingPlan.FromString(group.message(plan.SerializeToString()))
    schedule = Schedule.accept(plan, settings, snapshot.matched)
    design = Design(settings, plan.outputs, context.modules.get(context.source.name), group)
    earlier = Model.to_start_from(context, design)
    with context.observer.span("encode"):
        rows = Encoded.of(context, group, snapshot, kinds, schedule.roles, earlier.encoders[JOINT] if earlier else None)
    key = first_key(context.secret, rows.training.sample)
    bottom = Bottom(rows.encoder, design, context.terms.parties.index(context.party), key)
    if earlier:
        bottom.start_from(earlier.bottom(context.party))
    fit = PartnerFit(bottom, design, rows, schedule)
    endpoint = PartnerEndpoint(context, fit)
    if saved:  # A checkpoint from a release that kept no sample of the activations leaves that empty.
        fit.load_state_dict(fit.sent.state_dict(prefix="sent.") | saved)
    del saved, earlier
    barrier = PartnerBarrier(context, group, fit.state_dict)

    with context.observer.span("wait for the lead"):  # while it fits its own model
        await barrier.stand_by()
    with context.observer.span("fit jointly"):
        await _fit(context, fit, endpoint, barrier)
    if settings.level.hides_labels:  # where it does that afterwards
        await barrier.stand_by()
    compared = (
        await comparing.partner(context, snapshot, rows.holdout) if context.terms.section(Policy) and group.first else 0
    )
    await endpoint.offer(fit.kept, rows.holdout)
    sample = rows.training.sample
    recoverable = fit.sent.recoverable(rows.encoder, sample, fit.kept.cut(sample), group)

    model = Model.begin(context, design, Objective())
    model.add(JOINT, rows.encoder, fit.weights())
    if not group.first:
        return Outcome()
    half = model.save(context.storage, context.folders.model("model.safetensors"), kinds, metrics={})
    half.rows = context.earlier["match"].served("training", context.source.name)
    people.record(context, snapshot, schedule.roles, half)
    figures = {"scores_per_person": fit.numbers_sent + compared, "recoverable": recoverable}
    return Outcome(report={"train": fit.report() | figures | {"weights_sha256": half.weights_sha256}}, model=half)


async def _fit(context: StageContext, fit: PartnerFit, endpoint: PartnerEndpoint, barrier: PartnerBarrier) -> None:
    """Keeps depth + 1 batches in flight. Which weights a batch meets follows from its step alone, never from timing."""
    schedule, window = fit.schedule, fit.schedule.depth + 1
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        epoch_ended = schedule.follows_epoch(span.start)
        if epoch_ended and schedule.stops_early:
            await endpoint.offer(fit.average, fit.rows.validation)
        for number in span[:window]:  # before the verdict comes, which saves a round trip an epoch
            await endpoint.run_ahead(number)
        if epoch_ended and await _end_epoch(context, fit):
            fit.cursor.finished = True
            break
        for number in span:
            await endpoint.learn(number)
            if number + window in span:
                await endpoint.run_ahead(number + window)
            context.observer.stepped(number, pipelined=schedule.depth > 0)
            context.progress(schedule.share_done(fit.cursor.step))
        await barrier.together()


async def _end_epoch(context: StageContext, fit: PartnerFit) -> bool:
    """Keeps the weights if the lead says that they are the best so far, and tells whether training is over."""
    epoch = fit.epochs_done
    keep = stop = epoch == fit.schedule.epochs
    if fit.schedule.stops_early:
        verdict = await context.channel.receive(context.lead, Verdict)
        expect(context.lead, "epoch", verdict.epoch, epoch)
        if stop and not verdict.stop:
            raise ProtocolError(f"{context.lead.party} asked for more than the {epoch} epochs of its plan.")
        keep, stop = verdict.keep, verdict.stop
        fit.group.told(context.lead, keep, stop)
    if keep:
        fit.keep()
    context.log(f"Epoch {epoch}: trained on {fit.schedule.training:,} rows")
    return stop
