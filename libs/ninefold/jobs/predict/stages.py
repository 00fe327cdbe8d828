"""The stage `predict`. Importing this module loads torch."""

from ninefold.errors import NinefoldError
from ninefold.jobs.predict import batch
from ninefold.jobs.predictors import predictor_of
from ninefold.models.file import Model
from ninefold.nn.devices import choose_device
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile


async def predict(context: StageContext) -> Outcome:
    half = context.earlier["train"].model if "train" in context.earlier else context.stored_model
    if half is None:
        raise NinefoldError("A job without a model was asked to predict.")
    match = "match_to_score" if "match_to_score" in context.earlier else "match"
    served = None
    if match == "match_to_score" or "train" not in context.earlier:
        served = context.earlier[match].served(context.folders.job, context.terms.data(context.party, to_score=True))
    with SnapshotFile.open(context.storage, context.rows_of(match)) as snapshot:
        model = Model.load(context, half, ProcessGroup(device=choose_device(context)))
        if context.leads:
            return await batch.lead(context, predictor_of(model), snapshot, served)
        return await batch.partner(context, model, snapshot, served)
