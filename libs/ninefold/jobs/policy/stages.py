"""The stage `train` of a policy. Importing this module loads torch."""

from ninefold.errors import InputError
from ninefold.jobs.train import stages
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.shares import on_all_workers

train = on_all_workers


async def share(context: StageContext, rank: int) -> Outcome:
    try:
        return await stages.share(context, rank)
    except InputError as error:
        message, public = (text.replace("under [train]", "under [policy]") for text in (str(error), error.public))
        raise InputError(message, public=public) from None
