"""What a stage demands of this party's table, and whether the header meets it."""

from dataclasses import dataclass
from typing import Self

from ninefold.errors import InputError
from ninefold.spec.table import Kind, TableOptions
from ninefold.tables.columns import check_options, feature_columns, listing, require
from ninefold.tables.origin import Origin
from ninefold.work.step import Step


@dataclass(frozen=True)
class Demands:
    options: TableOptions
    origin: Origin
    leads: bool
    alone: bool
    trains: bool
    """The rows feed [train]."""
    scores: bool
    """The rows are only scored, so the table needs nothing but its ID and `model_features`."""
    model_features: dict[str, Kind]

    @classmethod
    def of(cls, step: Step) -> Self:
        scores = step.stage.to_score and step.terms.predict is not None
        model = step.earlier.get("match") if step.terms.train else step.stored_model
        return cls(
            options=step.source.options,
            origin=Origin.of(step.source, step.party),
            leads=step.leads,
            alone=not step.terms.partners,
            trains=step.terms.train is not None and not step.stage.to_score,
            scores=scores,
            model_features=model.features if scores and model else {},
        )

    def check(self, columns: list[str]) -> None:
        options, origin = self.options, self.origin
        if options.id is None and not self.alone:
            raise InputError(f"Matching {origin.file} needs an ID column. {listing(columns)} Set {origin.key('id')}.")
        if self.scores:
            check_options(columns, TableOptions(id=options.id), origin)
            require(columns, self.model_features, origin, "The model was trained with that column: add it.")
            return
        check_options(columns, options, origin)
        if not self.trains:
            return
        if self.leads and options.label is None:
            raise InputError(f"[train] needs a label in {origin.file}. {listing(columns)} Set {origin.key('label')}.")
        # A lead with partners may bring the label alone.
        if (self.alone or not self.leads) and not feature_columns(columns, options):
            raise InputError(
                f"{origin.file} has no feature to train on. {listing(columns)} "
                f"Add a column, or change {origin.key('ignore' if options.ignore else 'features')}."
            )
