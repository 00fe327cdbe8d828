"""The lead's side of online learning. `partner` is the other side.

The lead learns each partner's activations for the matched events. It sends their places in time order, the gradients
of those activations, and when to save and to publish. A clock decides only those last two, which shape no weight.
"""

import time

import numpy as np
import pyarrow as pa

from ninefold.events.feed import Feed
from ninefold.learn.encoder import Records
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.online import state
from ninefold.learn.online.kernel import Array
from ninefold.learn.online.plan import Plan
from ninefold.learn.online.reporting import Reporter
from ninefold.learn.online.setup import Setup
from ninefold.learn.wire import expect
from ninefold.spec.job import Online, seconds_in
from ninefold.tables.snapshot import NO_PLACE, PLACE, SnapshotFile
from ninefold.v1.online_pb2 import Order, VersionsInUse, VersionStored
from ninefold.work.channel import Peer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def learn(step: Step, settings: Online, feed: Feed, snapshot: SnapshotFile | None = None) -> Outcome:
    """Until the feed ends. `snapshot` is that of a file, each of whose rows gets a score."""
    plan, stored = Plan.choose(settings), await step.checkpoints.restore()
    saved = None if stored is None else state.Saved(stored)
    opening = await feed.open(saved.feed if saved else None)
    held = Setup(step, plan, opening, snapshot)
    if saved:
        saved.load(held)
    del stored, saved
    await _tell(step, Order(plan=plan.message(held.design.outputs)))
    for end in held.ends:
        await end.open()

    reporter, every = Reporter(step, held, feed, opening), seconds_in(settings.publish_every)
    published_at = time.monotonic()
    while (lot := await feed.next(plan.lot(alone=not step.partners))) is not None:
        reporter.clock()
        if len(lot.events):
            await _learn_events(step, held, lot.events)
        if len(lot.corrections):
            await _correct(step, held, lot.corrections)
        reporter.learned(lot)
        if held.unpublished and time.monotonic() >= published_at + every:
            await _publish(step, held, feed)
            published_at = time.monotonic()
        elif step.checkpoints.due():
            await _save(step, held, feed)
    if held.unpublished:
        await _publish(step, held, feed)
    await _tell(step, Order(end=True))
    outcome = held.ledger.finish()
    outcome.report |= reporter.report()
    outcome.warnings += feed.warnings()
    return outcome


async def ask_to_match(step: Step, partner: Peer) -> None:
    """For a stream's feed, in `open` or `next`. The partner then calls the `match` that it was given."""
    await step.channel.send(partner, Order(match=True))


async def _learn_events(step: Step, held: Setup, events: pa.Table) -> None:
    targets, (matched, places) = held.targets(events), _places(step, events)
    outputs = np.empty((len(events), held.design.outputs))
    chosen = slice(None) if matched.all() else matched
    labels, weights = events["labels"].to_numpy().astype(np.float64)[chosen], targets[chosen, 1]
    if held.own:
        outputs = held.own.learn_alone(held.own.encode(events, admitting=True), targets)
        held.alone.add(outputs[chosen], labels, weights)
    if matched.any():
        shown, truth = held.shown(events, targets)[chosen], held.truth(targets)[chosen]
        records = held.main.encode(events if matched.all() else events.filter(matched), admitting=True)
        if step.partners:
            said = await _learn_jointly(step, held, records, shown, truth, places, typical=True)
        else:
            said = held.main.learn_alone(records, shown)
        outputs[chosen] = said
        held.running.add(said, labels, weights)
        held.gate.watch(events["names"].to_numpy()[chosen], shown, said)
    held.ledger.scored(events, outputs, matched & bool(step.partners))
    held.ledger.learned_from(events)
    held.events, held.rows = held.events + len(events), held.rows + int(np.count_nonzero(~np.isnan(labels)))
    held.unpublished = True


async def _correct(step: Step, held: Setup, events: pa.Table) -> None:
    """Asking a partner for a row again would tell it that the label has changed, so only `plain` does that."""
    targets, (matched, places) = held.targets(events), _places(step, events)
    if held.own:
        held.own.learn_alone(held.own.encode(events, admitting=False), targets, typical=False)
    held.ledger.learned_from(events)
    if held.response:  # whose guarantee covers one answer an event, and when versions come
        return
    held.unpublished = True
    if matched.any():
        records, targets = held.main.encode(events.filter(matched), admitting=False), targets[matched]
        if step.partners and held.plan.settings.protection == "plain":
            said = await _learn_jointly(step, held, records, targets, held.truth(targets), places, typical=False)
        else:
            said = held.main.learn_alone(records, targets, typical=False)
        held.gate.watch(events["names"].to_numpy()[matched], targets, said)


async def _learn_jointly(
    step: Step, held: Setup, records: Records, targets: Array, truth: Array, places: list[Array], *, typical: bool
) -> Array:
    """Keeps depth + 1 batches in flight, and none at the end. Which weights one meets never follows from timing."""
    size, window, parts = held.plan.batch_size, held.plan.depth + 1, []
    batches = [slice(start, start + size) for start in range(0, len(records), size)]
    labelled = ~np.isnan(targets[:, 0]) & (targets[:, 1] > 0)

    async def ask(these: list[slice]) -> None:
        for batch in these:
            for end, own in zip(held.ends, places, strict=True):
                await end.ask(own[batch])

    await ask(batches[:window])
    for number, batch in enumerate(batches):
        received = [await end.activations(len(records[batch])) for end in held.ends]
        parts.append(learned := held.main.learn(records[batch], targets[batch], received, typical=typical))
        for end, activations, gradient in zip(held.ends, received, learned.gradients, strict=True):
            await end.answer(activations, gradient, labelled[batch], truth[batch])
        await ask(batches[number + window : number + window + 1])
        step.observer.stepped(held.ends[0].answered, pipelined=window > 1)
    return np.vstack([part.outputs for part in parts])


def _places(step: Step, events: pa.Table) -> tuple[Array, list[Array]]:
    """Which events are matched, as all of a sole party's are, and where each partner has those."""
    places = [events[PLACE + partner.party].to_numpy() for partner in step.partners]
    matched = places[0] != NO_PLACE if places else np.ones(len(events), np.bool_)
    return matched, [own[matched] for own in places]


async def _save(step: Step, held: Setup, feed: Feed) -> None:
    held.checkpoints += 1
    with step.observer.span("checkpoint", step=held.checkpoints):
        await _tell(step, Order(checkpoint=held.checkpoints))
        held.ledger.flush()
        await step.checkpoints.save(held.checkpoints, state.dump(held, feed.state()))


async def _publish(step: Step, held: Setup, feed: Feed) -> None:
    """After a checkpoint, so that no version holds an event that a recovery would take back."""
    await _save(step, held, feed)
    number, folders = await step.versions.begin()
    with step.observer.span("publish", version=number):
        await _tell(step, Order(publish=number))
        model, verdict = Model.begin(step, held.design, held.objective, version=number), held.gate.judge()
        for part, learner in ({JOINT: held.main, OWN: held.own} if held.own else {OWN: held.main}).items():
            model.add(part, *learner.export())
        half = model.save(step.storage, folders.model("model.safetensors"), held.features, held.running.metrics())
        half.rows = feed.served(folders)
        held.ledger.record(folders, half)
        for partner in step.partners:
            expect(partner, "version", (await step.channel.receive(partner, VersionStored)).version, number)
        decided = await step.versions.publish(number, half, passed=verdict.passed)
        await _tell(step, VersionsInUse(in_use=decided.in_use, kept=decided.kept))
    promoted = decided.in_use == number
    if verdict.passed and not promoted:
        verdict = verdict._replace(reason="a person has chosen an earlier version. Promote the latest to lift that")
    held.published, held.promoted, held.unpublished = held.published + 1, held.promoted + promoted, False
    held.version, held.weights_sha256 = number, half.weights_sha256
    held.verdict = {"version": number, "promoted": promoted, **verdict._asdict()}
    step.log(
        f"Version {number}, after {held.events:,} events, is {'' if promoted else 'not '}in use: {verdict.reason}."
    )


async def _tell(step: Step, message: Order | VersionsInUse) -> None:
    for partner in step.partners:
        await step.channel.send(partner, message)
