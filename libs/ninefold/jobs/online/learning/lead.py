"""The lead's side of online learning. `partner` is the other side.

The lead learns each partner's activations or scores for the matched events. It sends their places in time order, the
gradients of any activations, and when to save and to publish. A clock decides only the last two, which shape no weight.
"""

import time

import numpy as np
import pyarrow as pa

from ninefold.jobs.online.events.feed import Feed
from ninefold.jobs.online.learning import state
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.layers import Layers
from ninefold.jobs.online.learning.plan import Plan
from ninefold.jobs.online.learning.reporting import OnlineReporter
from ninefold.jobs.online.learning.setup import OnlineSetup
from ninefold.jobs.online.section import Online
from ninefold.models.file import JOINT, OWN, Model
from ninefold.nn.encoder import Records
from ninefold.nn.wire import expect
from ninefold.protection.encrypted.scores import Scores, features_of
from ninefold.spec.duration import seconds_in
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.versions import Published
from ninefold.tables.snapshot import FEATURE, NO_ROW_INDEX, ROW_INDEX, SnapshotFile
from ninefold.v1.online_pb2 import Order, VersionsInUse, VersionStored


async def learn(context: StageContext, settings: Online, feed: Feed, snapshot: SnapshotFile | None = None) -> Outcome:
    """Until the feed ends. `snapshot` is that of a file, each of whose rows gets a score."""
    plan, saved = Plan.choose(settings), await state.restore(context)
    opening = await feed.open(saved.feed if saved else None)
    held = OnlineSetup(context, plan, opening, snapshot, saved)
    if saved:
        saved.load(held)
    del saved
    await _tell(context, Order(plan=plan.message(held.design.outputs)))
    if held.layers and held.layers.shares:
        await _collect_scores(context, held.layers)
        if held.main is None and not held.kept_layers:
            await _catch_up(context, held, held.layers)

    reporter, every = OnlineReporter(context, held, feed, opening), seconds_in(settings.publish_every)
    published_at = time.monotonic()
    while (lot := await feed.next(_lot_size(context, held))) is not None:
        reporter.clock()
        if len(lot.events):
            await _learn_events(context, held, lot.events)
        if len(lot.corrections):
            await _correct(context, held, lot.corrections)
        if held.layers and held.main is None and len(held.layers.first) >= held.fit_after:
            await _fit_layers(context, held, held.layers, feed)
        reporter.learned(lot)
        if held.unpublished and time.monotonic() >= published_at + every:
            await _publish(context, held, feed)
            published_at = time.monotonic()
        elif context.checkpoints.due():
            await _save(context, held, feed)
    if held.layers and held.main is None and len(held.layers.first):
        await _fit_layers(context, held, held.layers, feed)
    if held.unpublished or held.layers:  # where what has changed since the last version may follow from labels
        await _publish(context, held, feed)
    await _tell(context, Order(end=True))
    outcome = held.ledger.finish()
    outcome.report |= reporter.report()
    outcome.warnings += held.warnings + feed.warnings()
    return outcome


async def ask_to_match(context: StageContext, partner: Peer) -> None:
    """For a stream's feed, in `open` or `next`. The partner then calls the `match` that it was given."""
    await context.channel.send(partner, Order(match=True))


def _lot_size(context: StageContext, held: OnlineSetup) -> int:
    """Before the layers are fitted, a lot ends about where their last event is due."""
    usual = held.plan.lot(alone=not context.partners)
    if held.layers and not held.layers.shares:
        return min(usual, max(held.fit_after - len(held.layers.first), held.plan.batch_size))
    return usual


async def _fit_layers(context: StageContext, held: OnlineSetup, layers: Layers, feed: Feed) -> None:
    """A warm start may have the layers already, and lack only the joint model."""
    if not held.kept_layers:
        with context.observer.span("fit the partners' layers"):
            events = layers.first.table()
            await layers.fit(held.objective, events["labels"].to_numpy().astype(np.float64), held.targets(events)[:, 1])
        await _save(context, held, feed)
        await _collect_scores(context, layers)
    await _catch_up(context, held, layers)


async def _collect_scores(context: StageContext, layers: Layers) -> None:
    with context.observer.span("receive the partners' scores"):
        await layers.collect()


async def _catch_up(context: StageContext, held: OnlineSetup, layers: Layers) -> None:
    """The joint model begins with the first events, which the lead's own model has scored."""
    events = layers.first.table()
    if not held.kept_layers:
        events = _with_scores(events, await layers.scores(_places(context, events)[1]))
    joint = held.begin_joint(events, layers.widths)
    records, targets = joint.encode(events, admitting=True), held.targets(events)
    for _ in range(held.plan.first_passes):
        joint.learn_alone(records, targets)
    context.log(f"The joint model has begun, with the first {len(events):,} matched events.")
    layers.first.clear()
    held.unpublished = True


async def _learn_events(context: StageContext, held: OnlineSetup, events: pa.Table) -> None:
    targets, (matched, places) = held.targets(events), _places(context, events)
    outputs = np.empty((len(events), held.design.outputs))
    chosen = slice(None) if matched.all() else matched
    labels, weights = events["labels"].to_numpy().astype(np.float64)[chosen], targets[chosen, 1]
    if held.own:
        outputs = held.own.learn_alone(held.own.encode(events, admitting=True), targets)
        held.alone.add(outputs[chosen], labels, weights)
    if matched.any():
        shown, some = held.shown(events, targets)[chosen], events if matched.all() else events.filter(matched)
        # Labels may be why a warm start has no joint model yet, so partners are asked as if it had one.
        if held.layers and held.layers.shares:
            some = _with_scores(some, await held.layers.scores(places))
        if held.layers and held.main is None:
            held.layers.first.add(some, said := outputs[chosen].copy())
        else:
            assert held.main is not None
            records = held.main.encode(some, admitting=True)
            if held.ends:
                truth = held.truth(targets)[chosen]
                said = await _learn_jointly(context, held, records, shown, truth, places, typical=True)
            else:
                said = held.main.learn_alone(records, shown)
        outputs[chosen] = said
        held.running.add(said, labels, weights)
        held.gate.watch(events["names"].to_numpy()[chosen], shown, said)
    held.ledger.scored(events, outputs, matched & bool(context.partners and held.main))
    held.ledger.learned_from(events)
    held.events, held.rows = held.events + len(events), held.rows + int(np.count_nonzero(~np.isnan(labels)))
    held.unpublished = True


async def _correct(context: StageContext, held: OnlineSetup, events: pa.Table) -> None:
    """Asking a partner for a row again would tell it that the label has changed, so only `plain` does that.

    Where labels are hidden, a correction alone makes no new version either, which partners would see.
    """
    targets, (matched, places) = held.targets(events), _places(context, events)
    if held.own:
        alone = held.own.learn_alone(held.own.encode(events, admitting=False), targets, typical=False)
    held.ledger.learned_from(events)
    if held.response:  # whose guarantee covers one answer an event
        return
    held.unpublished |= not held.plan.settings.level.hides_labels
    if not matched.any():
        return
    some, targets = events.filter(matched), targets[matched]
    if held.layers and held.main is None:
        held.layers.first.correct(some)
        held.gate.watch(some["names"].to_numpy(), targets, alone[matched])
        return
    assert held.main is not None
    if held.layers:
        some = _with_scores(some, held.layers.recalled(places))
    records = held.main.encode(some, admitting=False)
    if held.ends:
        said = await _learn_jointly(context, held, records, targets, held.truth(targets), places, typical=False)
    else:
        said = held.main.learn_alone(records, targets, typical=False)
    held.gate.watch(some["names"].to_numpy(), targets, said)


def _with_scores(events: pa.Table, scores: dict[str, Scores]) -> pa.Table:
    for name, column in features_of(scores).items():
        events = events.append_column(FEATURE + name, column)
    return events


async def _learn_jointly(
    context: StageContext,
    held: OnlineSetup,
    records: Records,
    targets: Array,
    truth: Array,
    places: list[Array],
    *,
    typical: bool,
) -> Array:
    """Keeps depth + 1 batches in flight, and none at the end. Which weights one meets never follows from timing."""
    size, window, parts = held.plan.batch_size, held.plan.depth + 1, []
    batches = [slice(start, start + size) for start in range(0, len(records), size)]
    labelled = ~np.isnan(targets[:, 0]) & (targets[:, 1] > 0)

    async def ask(these: list[slice]) -> None:
        for batch in these:
            for end, own in zip(held.ends, places, strict=True):
                await end.ask(own[batch])

    assert held.main is not None
    held.asks.add(places[0])
    await ask(batches[:window])
    for number, batch in enumerate(batches):
        received = [await end.activations(len(records[batch])) for end in held.ends]
        parts.append(learned := held.main.learn(records[batch], targets[batch], received, typical=typical))
        for end, activations, gradient in zip(held.ends, received, learned.gradients, strict=True):
            await end.answer(activations, gradient, labelled[batch], truth[batch])
        await ask(batches[number + window : number + window + 1])
        context.observer.stepped(held.ends[0].answered, pipelined=window > 1)
    return np.vstack([part.outputs for part in parts])


def _places(context: StageContext, events: pa.Table) -> tuple[Array, list[Array]]:
    """Which events are matched, as all of a sole party's are, and where each partner has those."""
    places = [events[ROW_INDEX + partner.party].to_numpy() for partner in context.partners]
    matched = places[0] != NO_ROW_INDEX if places else np.ones(len(events), np.bool_)
    return matched, [own[matched] for own in places]


async def _save(context: StageContext, held: OnlineSetup, feed: Feed) -> None:
    held.checkpoints += 1
    with context.observer.span("checkpoint", step=held.checkpoints):
        await _tell(context, Order(checkpoint=held.checkpoints))
        held.ledger.flush()
        await state.save(context, held.checkpoints, held, feed.state())


async def _publish(context: StageContext, held: OnlineSetup, feed: Feed) -> None:
    """After a checkpoint, so that no version holds an event that a recovery would take back."""
    await _save(context, held, feed)
    number, folders = await context.versions.begin()
    with context.observer.span("publish", version=number):
        await _tell(context, Order(publish=number))
        model, verdict = Model.begin(context, held.design, held.objective, version=number), held.gate.judge()
        model.origin += held.layers.mark if held.layers else ""
        for part, learner in ({JOINT: held.main, OWN: held.own} if held.own else {OWN: held.main}).items():
            if learner:
                model.add(part, *learner.export())
        model.shares = held.layers.shares if held.layers else {}
        half = model.save(context.storage, folders.model("model.safetensors"), held.features, held.running.metrics())
        half.rows = feed.served(folders)
        if half.rows and held.layers:
            half.rows.scores = held.layers.paths
        held.ledger.record(folders, half)
        for partner in context.partners:
            expect(partner, "version", (await context.channel.receive(partner, VersionStored)).version, number)
        decided = await context.versions.publish(number, half, passed=verdict.passed)
        # The gate's verdict follows from the labels. In one pass a partner's latest half serves for all versions.
        told = Published(number, [number]) if held.layers else decided
        await _tell(context, VersionsInUse(in_use=told.in_use, kept=told.kept))
    promoted = decided.in_use == number
    if verdict.passed and not promoted:
        verdict = verdict._replace(reason="a person has chosen an earlier version. Promote the latest to lift that")
    held.published, held.promoted, held.unpublished = held.published + 1, held.promoted + promoted, False
    held.version, held.weights_sha256 = number, half.weights_sha256
    held.verdict = {"version": number, "promoted": promoted, **verdict._asdict()}
    context.log(
        f"Version {number}, after {held.events:,} events, is {'' if promoted else 'not '}in use: {verdict.reason}."
    )


async def _tell(context: StageContext, message: Order | VersionsInUse) -> None:
    for partner in context.partners:
        await context.channel.send(partner, message)
