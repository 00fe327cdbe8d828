"""What a stage demands of this party's table, and whether the header meets it."""

from dataclasses import dataclass
from typing import Self

from ninefold.errors import InputError
from ninefold.jobs.graph.section import TYPE, Graph
from ninefold.jobs.match.section import Match
from ninefold.jobs.online.section import Online
from ninefold.jobs.policy.actions import Catalogue
from ninefold.jobs.policy.section import Policy
from ninefold.jobs.predict.section import Predict
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import Kind, Source, TableOptions
from ninefold.spec.training import TaskName, Training
from ninefold.stage.context import StageContext
from ninefold.tables.columns import check_options, feature_columns, listing, require
from ninefold.tables.decision_log import source as decided
from ninefold.tables.origin import Origin
from ninefold.tables.reader import Reader
from ninefold.tables.values.text import has_text


@dataclass(frozen=True)
class InputRequirements:
    reader: Reader
    leads: bool
    alone: bool
    keys: list[str] | None
    """The kinds of ID that the job names."""
    windowed: bool
    negatives: bool
    """The partner's unattributed rows are kept, and attribution is the label."""
    trains: bool
    """The rows feed a section that learns."""
    scores: bool
    """The rows are only scored, so the table needs nothing but its ID and `model_features`."""
    model_features: dict[str, Kind] | None
    """Those of the model that scores the rows, or that training starts from."""
    task: TaskName
    by_time: bool
    """The lead holds out its latest rows."""
    randomises: bool
    """The lead trains on randomised labels."""
    hides_labels: bool
    """The lead trains with partners, who must not be able to tell its labels from the match."""
    lenient: bool
    """Labels that are all equal are no error, since a failure would tell them to the partners."""
    replays: bool
    """The lead learns online."""
    silence_is_no: bool
    """An event with no label by its window's end is a negative, so the label may have only the other class."""
    graph: Graph | None
    """The rows are its nodes."""
    actions: Source | None
    earlier_actions: Catalogue | None
    """Those of the version in use, if the rows are its model's decisions."""

    @classmethod
    def of(cls, context: StageContext, copy: str | None = None) -> Self:
        """Opens the table, or that copy of a log. Raises InputError unless it has what this party's role needs."""
        source, files = decided.opened(context.storage, context.source, copy) if copy else (context.source, None)
        scores = context.stage.to_score and context.terms.section(Predict) is not None
        nodes = Training(task="multiclass", protection="plain") if context.terms.section(Graph) else None
        train, online = context.terms.training or nodes, context.terms.section(Online)
        stored = (
            context.stored_model if train is None or train.warm_start else None
        )  # or it is only to be compared with
        model = context.earlier.get("match") if train and scores else stored
        features = model.features if model else None
        listed = context.stored_model.actions if context.stored_model else None
        own_log = deciding_model(context.source.path) == context.terms.name
        level = train.level if train and context.leads and not scores else None
        hides_labels = level is not None and level.hides_labels and bool(context.terms.partners)
        silence_is_no = bool(online and online.window and online.task in ("binary", "ctr_cvr"))
        requirements = cls(
            reader=Reader(
                source, context.party, asked=features or [TYPE] * bool(context.terms.section(Graph)), listing=files
            ),
            leads=context.leads,
            alone=not context.terms.partners,
            keys=context.terms.require(Match).keys if context.terms.section(Match) else None,
            windowed=context.terms.section(Match) is not None and context.terms.require(Match).window is not None,
            negatives=bool(context.terms.section(Match) and context.terms.require(Match).negatives) and not scores,
            trains=train is not None and not context.stage.to_score,
            scores=scores,
            model_features=features,
            task=train.task if train else context.stored_model.task if context.stored_model else "binary",
            by_time=context.leads and not scores and train is not None and train.holdout_by == "time",
            randomises=level is not None and level.randomises_labels,
            hides_labels=hides_labels,
            lenient=level is not None and hides_labels and (level.one_pass or silence_is_no),
            replays=context.leads and online is not None,
            silence_is_no=silence_is_no,
            graph=context.terms.section(Graph),
            actions=context.source.actions,
            earlier_actions=Catalogue.load(context.storage, listed) if listed and own_log else None,
        )
        requirements._check()
        if requirements.decides and requirements.trains and (policy := context.terms.section(Policy)):
            requirements._check_decisions(policy)
        if requirements.graph:
            requirements._check_nodes(context.source)
        if requirements.replays and online:
            requirements._check_events(online)
        if requirements.randomises and requirements.options.weight:
            raise InputError(
                f'The protection "dp" cannot cover a weight, which may tell the label. Remove '
                f'{requirements.origin.key("weight")}, or choose "encrypted".',
                public='the protection "dp" cannot cover its weights',
            )
        return requirements

    @property
    def options(self) -> TableOptions:
        return self.reader.options

    @property
    def origin(self) -> Origin:
        return self.reader.origin

    @property
    def labels(self) -> list[str]:
        """The lead's, if they are to be read. A job that does not train only reports on one that suits it."""
        names, schema = self.options.label_columns, self.reader.schema
        if self.graph and self.graph.task != "classify":
            return []
        if not self.leads or self.negatives or self.recalls or self.decides or not set(names) <= set(schema.names):
            return []
        binary = self.task == "binary" and len(names) == 1 and has_text(schema.field(names[0]).type)
        return names if self.trains or binary else []

    @property
    def recalls(self) -> bool:
        """The rows are interactions."""
        return self.leads and self.task == "recall"

    @property
    def decides(self) -> bool:
        """The rows are a policy's: decisions to learn from, or people to choose for."""
        return self.leads and self.task == "policy"

    def id_kinds(self) -> dict[str, list[str]]:
        """The columns of each kind of ID that the job uses, in its order. A sole ID may be of any one kind."""
        kinds = self.options.id_kinds
        if self.keys and len(self.keys) == 1 and not isinstance(self.options.id, dict):
            return {self.keys[0]: kinds["id"]}
        if self.keys is None and len(kinds) > 1 and not self.alone:
            raise InputError(
                f"{self.origin.file} has several kinds of ID ({', '.join(kinds)}). "
                "List those to try, in order, as `keys` under [match].",
                public="it has several kinds of ID, and the job lists no `keys`",
            )
        for kind in self.keys or ():
            if kind not in kinds:
                raise InputError(
                    f'The job matches on "{kind}", and {self.origin.file} has no ID of that kind. '
                    f'Add it to {self.origin.key("id")}, as in {{ {kind} = "COLUMN" }}.',
                    public=f'it has no ID of the kind "{kind}"',
                )
        return {kind: kinds[kind] for kind in self.keys or kinds}

    def _check_nodes(self, source: Source) -> None:
        from ninefold.jobs.graph.partitions.edges import Edges

        options, origin, columns = self.options, self.origin, listing(self.reader.columns)
        if len(options.id_columns) != 1:
            raise InputError(f"A graph's nodes need one ID column in {origin.file}. {columns} Set {origin.key('id')}.")
        if self.graph and self.graph.task == "classify" and len(options.label_columns) != 1:
            raise InputError(
                f'The task "classify" needs a label in {origin.file}. {columns} Set {origin.key("label")}.'
            )
        if source.edges is None:
            raise InputError(f"[graph] needs a table of edges, with `src` and `dst`. Set {origin.key('edges')}.")
        Edges.open(source.edges)

    def _check_decisions(self, policy: Policy) -> None:
        options, origin, columns = self.options, self.origin, listing(self.reader.columns)
        for key in "action", "reward", *["time"] * (options.episode is not None):
            if getattr(options, key) is None:
                what = "A sequence needs a time" if key == "time" else f"[policy] needs the {key} of each decision"
                raise InputError(f"{what} in {origin.file}. {columns} Set {origin.key(key)}.")
        if options.episode is None:
            for key in "discount", "conservative":
                if getattr(policy, key) is not None:
                    raise InputError(f"`{key}` is for sequences. Set {origin.key('episode')} and `time`, or remove it.")
        elif options.weight is not None:
            raise InputError(f"The steps of a sequence have no weights. Remove {origin.key('weight')}.")
        elif self.randomises:
            raise InputError(
                'The protection "dp" cannot cover sequences. Choose "encrypted".',
                public='the protection "dp" cannot cover its log',
            )

    def _check_events(self, online: Online) -> None:
        key = self.origin.key("event")
        if online.window and self.options.event is None:
            raise InputError(
                f"A `window` under [online] needs the column that joins an event and its label. Set {key}."
            )

    def _check(self) -> None:
        columns, options, origin = self.reader.columns, self.options, self.origin
        if options.id is None and not self.alone:
            raise InputError(f"Matching {origin.file} needs an ID column. {listing(columns)} Set {origin.key('id')}.")
        self.id_kinds()
        if options.time is None and (self.windowed or self.by_time or self.replays):
            what = "A window" if self.windowed else "[online]" if self.replays else "A holdout by time"
            raise InputError(f"{what} needs a time in {origin.file}. {listing(columns)} Set {origin.key('time')}.")
        require(columns, self.model_features or (), origin, "The model was trained with that column: add it.")
        if self.scores:
            time, allowed = options.time if self.windowed else None, options.allowed if self.decides else None
            check_options(columns, TableOptions(id=options.id, time=time, allowed=allowed), origin)
            return
        check_options(columns, options, origin)
        if not self.trains or self.graph or self.decides:
            return
        if self.recalls:
            for key in ("id", "item"):
                if getattr(options, key) is None:
                    raise InputError(
                        f"Recall needs an {key} in {origin.file}. {listing(columns)} Set {origin.key(key)}."
                    )
            return
        section = "[online]" if self.replays else "[train]"
        if self.leads and options.label is None and not self.negatives:
            raise InputError(f"{section} needs a label in {origin.file}. {listing(columns)} Set {origin.key('label')}.")
        if self.labels and (len(self.labels) == 2) != (self.task == "ctr_cvr"):
            raise InputError(
                f'The task "ctr_cvr", and no other, takes {{ click = "COLUMN", conversion = "COLUMN" }} as '
                f"{origin.key('label')}. Change that, or `task` under {section}."
            )
        # A lead with partners may bring the label alone.
        if (self.alone or not self.leads) and not feature_columns(columns, options):
            raise InputError(
                f"{origin.file} has no feature to train on. {listing(columns)} "
                f"Add a column, or change {origin.key('ignore' if options.ignore else 'features')}."
            )
