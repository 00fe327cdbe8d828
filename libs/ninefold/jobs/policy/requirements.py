"""The input requirements of [policy]. The lead's rows are decisions to learn from, or people to choose for."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.jobs.match.chunks import Chunk, SeenValues, distinct
from ninefold.jobs.match.requirements import require_key
from ninefold.jobs.model_requirements import ModelRequirements
from ninefold.jobs.policy.actions import MOST_ACTIONS, Catalogue, allowed_in, names_in
from ninefold.jobs.policy.decisions import read_allowed, read_decisions, read_rewards
from ninefold.jobs.policy.section import Policy
from ninefold.spec.duration import seconds_in
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import TableOptions
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.origin import Origin
from ninefold.tables.reader import Reader
from ninefold.tables.targets import Target, nothing_to_learn


class PolicyRequirements(ModelRequirements):
    """A partner's table is read as for any other model."""

    further_columns = "actions", "propensities", "allowed", "episodes"
    unlabelled_reason = "no_decision"

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._has_decisions = self.leads and self.trains
        self.anonymous_rows_differ = self.leads  # Two decisions in the same context are still two.
        if policy := context.terms.section(Policy):
            self.log_window = seconds_in(policy.window)

    def used_options(self, options: TableOptions) -> TableOptions:
        used = super().used_options(options)
        return used.model_copy(update={"allowed": options.allowed}) if self.leads else used

    def check_lead(self, reader: Reader) -> None:
        options, origin = reader.options, reader.origin
        for key in "action", "reward":
            require_key(reader, key, f"[policy] needs the {key} of each decision in {origin.file}.")
        if options.episode is None:
            for key in "discount", "conservative":
                if getattr(self.context.terms.require(Policy), key) is not None:
                    raise InputError(f"`{key}` is for sequences. Set {origin.key('episode')} and `time`, or remove it.")
            return
        require_key(reader, "time", f"A sequence needs a time in {origin.file}.")
        if options.weight is not None:
            raise InputError(f"The steps of a sequence have no weights. Remove {origin.key('weight')}.")
        if self.randomises_labels:
            raise InputError(
                'The protection "dp" cannot cover sequences. Choose "encrypted".',
                public='the protection "dp" cannot cover its log',
            )

    def collect(self, reader: Reader, batch: pa.RecordBatch, seen: SeenValues) -> None:
        if not self._has_decisions:
            return
        action, allowed, origin = str(reader.options.action), reader.options.allowed, reader.origin
        if len(seen.actions) <= MOST_ACTIONS:
            seen.actions.update(distinct(names_in(batch.column(action), action, origin), MOST_ACTIONS))
        if allowed is not None and len(seen.allowed) <= 2 * MOST_ACTIONS:
            names = pc.list_flatten(allowed_in(batch.column(allowed), allowed, origin))
            seen.allowed.update(distinct(names, 2 * MOST_ACTIONS))

    def target(self, reader: Reader, seen: SeenValues) -> tuple[Target | None, list[str]]:
        if not self._has_decisions:
            return None, []
        options, origin, table = reader.options, reader.origin, self.context.source.actions
        catalogue, warnings = Catalogue.of(
            seen.actions, options, origin, table, self._catalogue_in_use(), lenient=self.lenient
        )
        if len(catalogue.names) == 1:
            warnings.append(nothing_to_learn(f"{origin.column(str(options.action))}, the action, has one value"))
        warnings += catalogue.lacking(seen.allowed, origin)
        return Target(task=self.task, classes=catalogue.names, catalogue=catalogue.model_dump()), warnings

    def _catalogue_in_use(self) -> Catalogue | None:
        """The actions of the version in use, if the rows are that model's own decisions."""
        context = self.context
        path = context.stored_model.actions if context.stored_model else None
        own_log = deciding_model(context.source.path) == context.terms.name
        return Catalogue.load(context.storage, path) if path and own_log else None

    def keeps_times(self, options: TableOptions) -> bool:
        return (self._has_decisions and options.episode is not None) or super().keeps_times(options)

    def secret_columns(self, options: TableOptions) -> list[str]:
        return [*options.label_columns, *(options.decision_columns if self.leads else ())]

    def read_columns(self, chunk: Chunk) -> dict[str, Any]:
        if chunk.target is None:
            return read_allowed(chunk) if self.leads else {}
        decisions = read_decisions(chunk, chunk.target.classes)
        return decisions | self.labelled(chunk, read_rewards(chunk, decisions))

    def describe_amount(self, options: TableOptions, origin: Origin) -> str:
        return f"{origin.column(str(options.reward))}, the reward"

    def amend(self, outcome: Outcome, options: TableOptions) -> None:
        super().amend(outcome, options)
        outcome.limited = self.leads and options.allowed is not None and not outcome.logged
