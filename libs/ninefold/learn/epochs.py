"""The lead's loop over epochs, with the partners' bottoms in it or without."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

from ninefold.learn import scoring
from ninefold.learn.curves import Curves
from ninefold.learn.cut import LeadEnd
from ninefold.learn.fitting import LeadFit
from ninefold.learn.network import LeadNetwork
from ninefold.v1.learn_pb2 import Verdict
from ninefold.work.observer import Observer
from ninefold.work.step import Step


async def run(
    step: Step,
    fit: LeadFit,
    cut_ends: Sequence[LeadEnd],
    pause: Callable[[], Awaitable[None]],
    progress: Callable[[], None],
    *,
    main: bool,
    epochs: int | None = None,
) -> None:
    """Only the job's `main` model has curves. With `epochs`, it runs for so many, and keeps the best."""
    schedule, observer = fit.schedule, step.observer if main else Observer()
    curves = Curves(observer, fit)
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        if schedule.follows_epoch(span.start) and await _end_epoch(step, fit, cut_ends, curves, epochs, main=main):
            for end in cut_ends:
                await end.discard(fit, span)
            fit.cursor.finished = True
            break
        for number in span:
            received = [await end.activations(fit, number) for end in cut_ends]
            for end, activations, gradient in zip(cut_ends, received, fit.learn(received), strict=True):
                await end.answer(fit, number, activations, gradient)
            progress()
            if main:
                curves.learned()
                observer.stepped(number, pipelined=schedule.depth > 0)
        await pause()
    fit.rows.training.release()


async def _end_epoch(
    step: Step, fit: LeadFit, cut_ends: Sequence[LeadEnd], curves: Curves, epochs: int | None, *, main: bool
) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch, name = fit.schedule, fit.epochs_done, fit.objective.loss_name
    line = f"{'Epoch' if main and step.partners else 'Alone, epoch'} {epoch}: training {name} {fit.training_loss():.4f}"
    keep = stop = epoch in (schedule.epochs, epochs)
    if schedule.stops_early:
        with step.observer.span("validate", epoch=epoch) if main and step.partners else contextlib.nullcontext():
            await renew_moments(cut_ends, fit, fit.average)
            chunks, assess = fit.rows.validation.chunks(), fit.assessing(fit.average, fully=False)
            condensed, targets, loss = await scoring.evaluate(cut_ends, fit.average, assess, chunks)
        curves.plot("validation", loss, [(condensed, targets)])
        keep, stalled = fit.judge(loss)
        stop = stop or (stalled and epochs is None)
        for end in cut_ends:
            await step.channel.send(end.partner, Verdict(epoch=epoch, keep=keep, stop=stop))
        line += f", validation {name} {loss:.4f}{', the best so far' if keep else ''}"
    if keep:
        fit.keep()
    step.log(line)
    return stop


async def renew_moments(cut_ends: Sequence[LeadEnd], fit: LeadFit, network: LeadNetwork) -> None:
    """The norm's statistics of past batches would describe weights that partners no longer have."""
    for end, moments in zip(cut_ends, network.top.moments, strict=True):
        moments.copy_(await end.moments(network, fit.rows.training))
