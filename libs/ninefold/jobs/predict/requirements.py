"""The input requirements of [predict], which are those of the kind that made its model."""

from ninefold.jobs.kinds import kind_of_task, model_kind_of
from ninefold.jobs.match.requirements import InputRequirements
from ninefold.jobs.model_requirements import task_of
from ninefold.jobs.predict.section import Predict
from ninefold.stage.context import StageContext


def requirements_of_model(context: StageContext) -> InputRequirements:
    trained_here = model_kind_of(context.terms)
    kind = trained_here[0] if trained_here else kind_of_task(task_of(context))
    requirements: InputRequirements = kind.requirements.load()(context)
    if context.terms.require(Predict).live:
        scored = context.terms.data(context.party, to_score=True)
        requirements.keeps_everyone = context.source.name == scored
    return requirements
