"""The input requirements of [tally]."""

from ninefold.jobs.match.requirements import InputRequirements
from ninefold.stage.context import StageContext


class TallyRequirements(InputRequirements):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self.named_columns = {} if context.leads else {"amount": "number"}
