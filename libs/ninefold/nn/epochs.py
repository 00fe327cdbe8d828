"""The lead's loop over epochs, with the partners' bottoms in it or without."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

from ninefold.nn import scoring
from ninefold.nn.curves import Curves
from ninefold.nn.fitting import LeadFit
from ninefold.nn.network import LeadNetwork
from ninefold.protection.plain.endpoints import LeadEndpoint
from ninefold.stage.context import StageContext
from ninefold.stage.observer import Observer
from ninefold.v1.learn_pb2 import Verdict


async def run(
    context: StageContext,
    fit: LeadFit,
    endpoints: Sequence[LeadEndpoint],
    pause: Callable[[], Awaitable[None]],
    progress: Callable[[], None],
    *,
    main: bool,
    epochs: int | None = None,
) -> None:
    """Only the job's `main` model has curves. With `epochs`, it runs for so many, and keeps the best."""
    schedule, observer = fit.schedule, context.observer if main else Observer()
    curves = Curves(observer, fit)
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        if schedule.follows_epoch(span.start) and await _end_epoch(context, fit, endpoints, curves, epochs, main=main):
            for end in endpoints:
                await end.discard(fit, span)
            fit.cursor.finished = True
            break
        for number in span:
            received = [await end.activations(fit, number) for end in endpoints]
            for end, activations, gradient in zip(endpoints, received, fit.learn(received), strict=True):
                await end.answer(fit, number, activations, gradient)
            progress()
            if main:
                curves.learned()
                observer.stepped(number, pipelined=schedule.depth > 0)
        await pause()
    fit.rows.training.release()


async def _end_epoch(
    context: StageContext,
    fit: LeadFit,
    endpoints: Sequence[LeadEndpoint],
    curves: Curves,
    epochs: int | None,
    *,
    main: bool,
) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch, name = fit.schedule, fit.epochs_done, fit.objective.loss_name
    line = (
        f"{'Epoch' if main and context.partners else 'Alone, epoch'} {epoch}: training {name} {fit.training_loss():.4f}"
    )
    keep = stop = epoch in (schedule.epochs, epochs)
    if schedule.stops_early:
        with context.observer.span("validate", epoch=epoch) if main and context.partners else contextlib.nullcontext():
            await renew_moments(endpoints, fit, fit.average)
            chunks, assess = fit.rows.validation.chunks(), fit.assessing(fit.average, fully=False)
            condensed, targets, loss = await scoring.evaluate(endpoints, fit.average, assess, chunks)
        curves.plot("validation", loss, [(condensed, targets)])
        keep, stalled = fit.judge(loss)
        stop = stop or (stalled and epochs is None)
        for end in endpoints:
            await context.channel.send(end.partner, Verdict(epoch=epoch, keep=keep, stop=stop))
        line += f", validation {name} {loss:.4f}{', the best so far' if keep else ''}"
    if keep:
        fit.keep()
    context.log(line)
    return stop


async def renew_moments(endpoints: Sequence[LeadEndpoint], fit: LeadFit, network: LeadNetwork) -> None:
    """The norm's statistics of past batches would describe weights that partners no longer have."""
    for end, moments in zip(endpoints, network.top.moments, strict=True):
        moments.copy_(await end.moments(network, fit.rows.training))
