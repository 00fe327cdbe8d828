"""Training of a split network under `plain` and `dp`, one function for each role. A sole party runs the lead's.

The lead learns each partner's cut-layer activations for the matched rows that have a label, in every epoch, and their
mean and variance. From those it can rebuild most columns. A partner learns each matched row's role, the gradient of
each training row's activations, and which epochs were the best so far. Under `plain`, the gradients give it the labels.
"""

import torch
from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.learn import epochs, people
from ninefold.learn.cut import LeadEnd, PartnerEnd
from ninefold.learn.fitting import LeadFit, PartnerFit
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import Bottom, Design, first_key
from ninefold.learn.objectives import Objective
from ninefold.learn.pauses import LeadPauses, PartnerPauses, restore
from ninefold.learn.policy import comparing
from ninefold.learn.schedule import Schedule
from ninefold.learn.setup import Setup
from ninefold.learn.streams import Encoded, Stream
from ninefold.learn.team import Team
from ninefold.learn.wire import expect
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import TrainingPlan, Verdict
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step

_LEAD_WIDTH = "lead_width"


def widens(saved: dict[str, Tensor] | None) -> bool:
    """Whether the lead's networks have a width of their own, which those in a checkpoint of format 3 lack."""
    return saved is None or _LEAD_WIDTH in saved


async def lead(
    step: Step, team: Team, setup: Setup, saved: dict[str, Tensor] | None
) -> tuple[dict[str, LeadFit], list[LeadEnd]]:
    """It empties `saved`."""
    cut_ends = [LeadEnd(step, partner) for partner in step.partners]
    for partner in step.partners if team.first else ():
        await step.channel.send(partner, setup.schedules[JOINT].plan(setup.design.outputs))
    with step.observer.span("encode"):
        fits = {part: setup.begin(part) for part in setup.schedules}
    for end in cut_ends:
        end.begin(fits[JOINT], setup.truth)
    state = nn.ModuleDict({**fits, "ends": nn.ModuleList(cut_ends)})
    if widens(saved):
        state.register_buffer(_LEAD_WIDTH, torch.tensor(setup.design.own_width))
    if saved:  # A checkpoint from a release without the audit leaves that empty.
        state.load_state_dict(state["ends"].state_dict(prefix="ends.") | saved)
        saved.clear()
    pauses = LeadPauses(step, team, state.state_dict, lambda: sum(fit.cursor.step for fit in fits.values()))

    def progress() -> None:
        step.progress(sum(fit.share_done for fit in fits.values()) / len(fits))

    # The lead's own model has the true labels, which under `dp` must not decide how long partners wait for it.
    own_last = bool(cut_ends) and setup.design.settings.level.hides_labels
    if not own_last:
        with step.observer.span("fit alone"):
            await epochs.run(step, fits[OWN], [], pauses.alone, progress, main=not cut_ends)
    await pauses.release()
    if cut_ends:
        with step.observer.span("fit jointly"):
            await epochs.run(step, fits[JOINT], cut_ends, pauses.together, progress, main=True)
    if own_last:
        with step.observer.span("fit alone"):
            await epochs.run(step, fits[OWN], [], pauses.alone, progress, main=False, epochs=fits[JOINT].epochs_done)
        await pauses.release()
    return fits, cut_ends


async def partner(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    saved, kinds = await restore(step, team), step.earlier["match"].features
    plan = await step.channel.receive(step.lead, TrainingPlan) if team.first else TrainingPlan()
    plan = TrainingPlan.FromString(team.message(plan.SerializeToString()))
    schedule = Schedule.accept(plan, settings, snapshot.matched)
    design = Design(settings, plan.outputs, step.modules.get(step.source.name), team)
    earlier = Model.to_start_from(step, design)
    with step.observer.span("encode"):
        rows = Encoded.of(step, team, snapshot, kinds, schedule.roles, earlier.encoders[JOINT] if earlier else None)
    key = first_key(step.secret, rows.training.sample)
    bottom = Bottom(rows.encoder, design, step.terms.parties.index(step.party), key)
    if earlier:
        bottom.start_from(earlier.bottom(step.party))
    fit, end = PartnerFit(bottom, design, rows, schedule), PartnerEnd(step)
    if saved:  # A checkpoint from a release that kept no sample of the activations leaves that empty.
        fit.load_state_dict(fit.sent.state_dict(prefix="sent.") | saved)
    del saved, earlier
    pauses = PartnerPauses(step, team, fit.state_dict)

    with step.observer.span("wait for the lead"):  # while it fits its own model
        await pauses.stand_by()
    with step.observer.span("fit jointly"):
        await _fit(step, fit, end, pauses)
    if settings.level.hides_labels:  # where it does that afterwards
        await pauses.stand_by()
    compared = await comparing.partner(step, snapshot, rows.holdout) if step.terms.policy and team.first else 0
    await _offer(fit, end, fit.kept, rows.holdout)
    sample = rows.training.sample
    recoverable = fit.sent.recoverable(rows.encoder, sample, fit.kept.cut(sample), team)

    model = Model.begin(step, design, Objective())
    model.add(JOINT, rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    half = model.save(step.storage, step.folders.model("model.safetensors"), kinds, metrics={})
    half.rows = step.earlier["match"].served("training", step.source.name)
    people.record(step, snapshot, schedule.roles, half)
    figures = {"scores_per_person": fit.numbers_sent + compared, "recoverable": recoverable}
    return Outcome(report={"train": fit.report() | figures | {"weights_sha256": half.weights_sha256}}, model=half)


async def _fit(step: Step, fit: PartnerFit, end: PartnerEnd, pauses: PartnerPauses) -> None:
    """Keeps depth + 1 batches in flight. Which weights a batch meets follows from its step alone, never from timing."""
    schedule, window = fit.schedule, fit.schedule.depth + 1
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        epoch_ended = schedule.follows_epoch(span.start)
        if epoch_ended and schedule.stops_early:
            await _offer(fit, end, fit.average, fit.rows.validation)
        for number in span[:window]:  # before the verdict comes, which saves a round trip an epoch
            await end.run_ahead(fit, number)
        if epoch_ended and await _end_epoch(step, fit):
            fit.cursor.finished = True
            break
        for number in span:
            await end.learn(fit, number)
            if number + window in span:
                await end.run_ahead(fit, number + window)
            step.observer.stepped(number, pipelined=schedule.depth > 0)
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


async def _offer(fit: PartnerFit, end: PartnerEnd, network: Bottom, rows: Stream) -> None:
    """Lets the lead evaluate these weights on these rows."""
    await end.send_moments(network, fit.rows.training)
    await end.contribute(network, rows.chunks())
