"""The job file, and its public terms: the part that every party sees and approves."""

import hashlib
import re
from typing import Annotated, Literal, Self, get_args

import orjson
from pydantic import AfterValidator, Field, ValidationError, WithJsonSchema, model_validator

from ninefold.jobs.graph.section import Graph, Width
from ninefold.protection.level import Level
from ninefold.protection.levels import (
    DEFAULT_EPSILON,
    ENCRYPTED,
    LEVELS,
    NOISE,
    NOISE_IS_GONE,
    PLAIN,
    LevelName,
    StoredLevelName,
    require_cover,
)
from ninefold.spec.resources import Request
from ninefold.spec.section import PartyName, Section, Title
from ninefold.spec.table import TableOptions

Supervised = Literal["binary", "multiclass", "regression", "ctr_cvr", "recall"]
TaskName = Literal[Supervised, "policy"]

MOST_PARTIES = 16
MOST_SCORES = 64
MOST_FIRST_EVENTS = 1_000_000

_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(s|m|min|h|d|w)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(duration: str | None) -> float:
    found = _DURATION.fullmatch(duration or "")
    return float(found[1]) * _SECONDS[found[2][0]] if found else 0


def _a_duration(text: str) -> str:
    if not _DURATION.fullmatch(text):
        raise ValueError('this should be a number and s, m, h, d or w, such as "10m"')
    return text


Duration = Annotated[str, AfterValidator(_a_duration)]


class Match(Section):
    protocol: Literal["auto", "ecdh", "vole"] = "auto"
    count_only: bool = False
    window: str | None = None
    keys: Annotated[list[Title], Field(min_length=1, max_length=8)] | None = None
    negatives: bool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.negatives and self.window is None:
            raise ValueError("`negatives` keeps the rows that no attribution took, so it needs a `window`")
        if self.window is not None and not _DURATION.fullmatch(self.window):
            raise ValueError('`window` should be a number and s, m, h, d or w, such as "24h"')
        if self.keys and len(set(self.keys)) < len(self.keys):
            raise ValueError("`keys` names a kind twice")
        if self.count_only and len(self.keys or ()) > 1:
            raise ValueError("`count_only` cannot tell which rows are still unmatched, so it takes one of the `keys`")
        if self.count_only and (self.protocol == "vole" or self.window is not None):
            raise ValueError('`count_only` counts shared IDs by "ecdh", so it takes no `window` and no other protocol')
        return self

    @property
    def window_microseconds(self) -> int:
        return round(1e6 * seconds_in(self.window))


class Learning(Section):
    """The keys of every section that makes a model. Where one is None, the lead chooses its value."""

    task: TaskName = "binary"
    model: Literal["mlp", "linear", "deepfm", "dcn", "din"] = "mlp"
    embedding: Annotated[int, Field(ge=1, le=256)] = 16
    bottom: Annotated[list[Width], Field(min_length=1, max_length=8)] = [256, 64]
    top: Annotated[list[Width], Field(max_length=8)] = [64]
    batch_size: Annotated[int, Field(ge=2, le=65_536)] | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    pipeline: Annotated[int, Field(ge=0, le=128)] | None = None
    wire: Literal["bfloat16", "float32"] = "bfloat16"
    protection: Annotated[StoredLevelName, WithJsonSchema({"enum": list(get_args(LevelName))})] | None = None
    """The terms always have one."""
    cut_width: Annotated[int, Field(ge=1, le=MOST_SCORES)] | None = None
    epsilon: Annotated[float, Field(ge=0.01, le=20)] | None = None
    warm_start: bool | None = None

    @property
    def level(self) -> Level:
        """The oldest stored models name none, and were trained under `plain`."""
        return LEVELS[self.protection or PLAIN.name]


class Train(Learning):
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    holdout_by: Literal["person", "time"] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.task == "recall" and (self.model == "linear" or self.warm_start):
            raise ValueError('the task "recall" takes neither the model "linear" nor `warm_start`')
        if self.batch_size is not None and self.batch_size < 2 * self.workers:
            raise ValueError("the `workers` share each batch, so `batch_size` must be at least twice their number")
        if self.epsilon is not None and not self.level.randomises_labels:
            raise ValueError('`epsilon` is for the protection "dp". Set that, or remove it')
        if self.cut_width is not None and self.protection is not None and not self.level.one_pass:
            raise ValueError(
                '`cut_width` is for the protection "encrypted". Under the others, the last of `bottom` is the width'
            )
        return self

    @property
    def has_one_output(self) -> bool:
        return self.task in ("binary", "regression")

    def as_stored(self) -> "Train":
        """Of a stored model. Only one that was trained step by step under `encrypted` lacks its `cut_width`."""
        if self.level.one_pass and self.cut_width is None:
            return self.model_copy(update={"cut_width": self.embedding})
        return self

    @property
    def most_numbers(self) -> int | None:
        """The most numbers that a partner contributes for a row at once. None means one for each of the outputs."""
        if self.level.one_pass:
            return self.cut_width or (2 if self.has_one_output else 8)
        if self.model == "linear":
            return None
        return self.bottom[-1] + (self.embedding + 1 if self.model == "deepfm" else 0)


class Policy(Train):
    task: Literal["policy"] = "policy"
    discount: Annotated[float, Field(ge=0, le=1)] | None = None
    conservative: Annotated[float, Field(ge=0, le=1000)] | None = None
    explore: Annotated[float, Field(ge=0, le=1)] = 0.05
    window: Duration | None = None
    """Served decisions that are younger are left out, since their rewards may be yet to come."""

    def as_train(self) -> Train:
        """As a model stores how it was made."""
        return Train(**self.model_dump(include=set(Train.model_fields)))


class Online(Learning):
    task: Supervised = "binary"
    stream: bool | None = None
    """The lead's data set is one, so the job runs until it is cancelled. A lead that submits fills this in."""
    window: Duration | None = None
    memory: Annotated[int, Field(ge=100, le=100_000_000)] = 250_000
    embeddings: Annotated[int, Field(ge=100, le=100_000_000)] = 500_000
    l1: Annotated[float, Field(ge=0)] | None = None
    l2: Annotated[float, Field(ge=0)] | None = None
    publish_every: Duration = "1m"
    min_auc: Annotated[float, Field(ge=0, le=1)] = 0.5
    fit_after: Annotated[int, Field(ge=1, le=MOST_FIRST_EVENTS)] | None = None
    """Under `encrypted`, the matched events on which partners' layers are fitted."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.task == "recall":
            raise ValueError('the task "recall" is not learned online. Use [train]')
        if self.model != "linear" and (self.l1 is not None or self.l2 is not None):
            raise ValueError('`l1` and `l2` are for the model "linear"')
        if self.fit_after is not None and self.protection is not None and not self.level.one_pass:
            raise ValueError('`fit_after` is for the protection "encrypted"')
        try:
            self.as_train()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    def as_train(self) -> Train:
        """As a model stores how it was made."""
        return Train(**self.model_dump(include=set(Learning.model_fields)))


class Predict(Section):
    model: Title | None = None
    top: Annotated[int, Field(ge=1, le=1000)] | None = None
    data: dict[PartyName, str] = {}


class Steps(Section):
    """What a job file and its terms have in common."""

    name: Title
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    match: Match | None = None
    train: Train | None = None
    online: Online | None = None
    graph: Graph | None = None
    policy: Policy | None = None
    predict: Predict | None = None

    @property
    def learning(self) -> Train | None:
        """What all sections that make a model have in common, as the job runs.

        A stored job that was approved under `noise` goes on under `encrypted`, which shows every party less.
        """
        if self.graph:
            return Train(task="multiclass", workers=self.graph.workers, protection="plain")
        train = other.as_train() if (other := self.online or self.policy) else self.train
        return train.model_copy(update={"protection": ENCRYPTED.name}) if train and train.level is NOISE else train

    @property
    def names_noise(self) -> bool:
        """Only a stored job may."""
        return any(section and section.level is NOISE for section in (self.train, self.online, self.policy))

    def _check(self, parties: list[str]) -> None:
        if not 1 <= len(parties) <= MOST_PARTIES:
            raise ValueError(f"a job has 1 to {MOST_PARTIES} parties, and this one has {len(parties)}")
        for key in ("count_only", "negatives") if self.match and len(parties) > 2 else ():
            if getattr(self.match, key):
                raise ValueError(f"`{key}` is for a job of two parties")
        negatives = self.train if self.match and self.match.negatives else None
        if negatives and (negatives.task != "binary" or negatives.holdout_by == "time"):
            raise ValueError("with `negatives`, the task is binary and the lead has no times to hold out by")
        if self.graph and (
            len(parties) > 1 or self.match or self.train or self.online or self.predict not in (None, Predict())
        ):
            raise ValueError("a graph stays inside its party, so [graph] takes one party and no other step")
        if self.train and self.train.task == "policy":
            raise ValueError("a policy is learned by [policy], in place of [train]")
        if self.policy and (self.train or self.online or self.graph):
            raise ValueError("[policy] takes the place of [train], [online] and [graph]. Keep one of them")
        if self.policy and self.match and self.match.negatives:
            raise ValueError("[policy] takes no `negatives`, which have no action")
        if self.online:
            self._check_online(self.online)
        if (learning := self.learning) and learning.protection:
            require_cover(learning.level, learning.task, negatives=negatives is not None)
        if self.match and self.match.negatives and self.predict and not self.train:
            raise ValueError("`negatives` are examples to train on. Remove it from a job that only predicts")
        if not (self.match or learning or self.predict):
            raise ValueError("the job has no step. Add [match], [train], [online], [graph], [policy] or [predict]")
        if self.match and len(parties) == 1:
            raise ValueError("[match] needs two parties. Add a partner, or remove [match] to train alone")
        if self.match and self.match.count_only and (learning or self.predict):
            raise ValueError("`count_only` matches no rows, so the job can neither learn nor predict")
        if self.predict is None or self.online or self.graph:
            return
        if learning and learning.task != "recall" and self.predict.top:
            raise ValueError('`top` under [predict] is for the task "recall"')
        if learning and self.predict.model:
            section = "[policy]" if self.policy else "[train]"
            raise ValueError(f"with {section}, [predict] uses the new model. Remove `model` from [predict]")
        if not learning and not self.predict.model:
            raise ValueError("[predict] needs [train], or the name of a stored `model`")
        for party in self.predict.data:
            if party not in parties:
                raise ValueError(f"`data` under [predict] names {party}, which is not one of the job's parties")

    def _check_online(self, online: Online) -> None:
        match = self.match or Match()
        if self.train:
            raise ValueError("[online] takes the place of [train]. Remove one of them")
        if self.predict not in (None, Predict()):
            raise ValueError("[online] scores each of its own rows. For others, submit a job with only [predict]")
        if match.negatives:
            raise ValueError("[online] takes no `negatives`, which have no time at the lead")
        if online.stream and (match.window or match.protocol == "vole" or len(match.keys or ()) > 1):
            raise ValueError('a stream is matched by "ecdh" on one kind of ID, with no `window` under [match]')


class Member(Section):
    party: PartyName
    data: Title


class Terms(Steps):
    """Parties, data set names and steps, with defaults filled in. It holds no column name and no path."""

    members: list[Member]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check(self.parties)
        if len(set(self.parties)) < len(self.parties):
            raise ValueError("a party is listed twice")
        if len(self.parties) > 1 and self.match is None:
            raise ValueError("a job of several parties needs [match]")
        if (one := self.learning) and (not one.protection or (one.level.randomises_labels and not one.epsilon)):
            raise ValueError("the terms leave the protection open")
        for name in self.predict.data.values() if self.predict else ():
            Member(party=self.lead, data=name)
        return self

    @property
    def parties(self) -> list[str]:
        return [member.party for member in self.members]

    @property
    def lead(self) -> str:
        return self.parties[0]

    @property
    def partners(self) -> list[str]:
        return self.parties[1:]

    def data(self, party: str, *, to_score: bool = False) -> str:
        """The name of a party's data set: the job's own, or the one that [predict] scores."""
        own = self.members[self.parties.index(party)].data
        return self.predict.data.get(party, own) if to_score and self.predict else own

    def canonical(self) -> bytes:
        """A key that is None is left out. So a later release may add keys, and jobs without them suit this one."""
        return orjson.dumps(self.model_dump(exclude_none=True), option=orjson.OPT_SORT_KEYS)

    def digest(self) -> str:
        return hashlib.sha256(self.canonical()).hexdigest()


class PartySection(TableOptions):
    data: str


class JobFile(Steps):
    parties: dict[PartyName, PartySection]
    resources: Request = Request()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.names_noise:
            raise ValueError(NOISE_IS_GONE)
        self._check(list(self.parties))
        return self

    def terms(self) -> Terms:
        values = self.model_dump(exclude={"parties", "resources"})
        values["members"] = [{"party": party, "data": section.data} for party, section in self.parties.items()]
        if len(self.parties) > 1 and self.match is None:
            values["match"] = {}
        if not self.graph and (learning := self.learning):
            section = values["online"] or values["policy"] or values["train"]
            level = self._level(learning)
            section["protection"] = level.name
            section["epsilon"] = (learning.epsilon or DEFAULT_EPSILON) if level.randomises_labels else None
            if not level.one_pass:
                section.update(dict.fromkeys(section.keys() & {"cut_width", "fit_after"}))
        if self.online or self.graph:
            values["predict"] = None
        return Terms.parse(values, "the job")

    def _level(self, train: Train) -> Level:
        """Alone, nothing crosses, and only randomised labels change anything."""
        if len(self.parties) == 1:
            return train.level if train.level.randomises_labels else PLAIN
        return train.level if train.protection else ENCRYPTED
