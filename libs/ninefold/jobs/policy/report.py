"""What the report says of [policy]."""

import json
import math

from ninefold.jobs.match.report import SKIP_REASONS, data_lines, funnel_cards
from ninefold.jobs.predict.report import scoring_lines, scoring_tiles
from ninefold.report import exposure, training
from ninefold.report.exposure import ON_ACTIVATIONS, ON_GRADIENTS, AttackGroup, LabelAudit
from ninefold.report.page import (
    Bar,
    BarGroup,
    Footnote,
    Ink,
    IntervalChart,
    IntervalRow,
    Page,
    Paragraph,
    Pill,
    ReportCard,
    Series,
    Tile,
    promotion_pill,
)
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ModelSection, ReportSection
from ninefold.report.train_section import TrainSection
from ninefold.report.wording import capitalised

_NAMES = {"logged": "logged", "current": "in use before", "alone": "new, without partners", "new": "new"}
_INKS: dict[str, Ink] = {"logged": "second", "current": "third", "alone": "third", "new": "first"}
_ESTIMATORS = {"ips": "IPS", "snips": "self-normalised IPS", "doubly_robust": "doubly robust", "fitted_q": "fitted Q"}
_SKIP_REASONS = SKIP_REASONS | {"no_decision": "without an action or a reward"}
_ON_DECISIONS = AttackGroup(
    "gradients, and 40 known decisions",
    "Gradients, and 40 known decisions",
    {"reward": "The reward", "action": "The action"},
)
_AUDIT = LabelAudit(
    (*ON_GRADIENTS, _ON_DECISIONS, ON_ACTIVATIONS), "rewards or actions", "labels, which are rewards and actions"
)
_ACTIONS_IN_A_LINE, _ACTIONS_IN_A_CARD = 4, 8


class ValueInterval(ReportSection):
    value: float
    low: float
    high: float

    def texts(self, sign: str = "") -> tuple[str, str]:
        """The value and the range. A reward may have any unit, so the interval's width decides their digits."""
        width = self.high - self.low or abs(self.value) / 100 or 1
        digits = min(max(1 - math.floor(math.log10(width)), 0), 8)
        if 0 < abs(self.value) < 10 ** (1 - digits) and not sign:
            digits += 1
        value, low, high = (f"{figure:{sign},.{digits}f}" for figure in (self.value, self.low, self.high))
        return value, f"{low} to {high}"

    def text(self, sign: str = "") -> str:
        return "{} ({})".format(*self.texts(sign))


class RivalValue(ValueInterval):
    gain: ValueInterval
    """What the new policy earns above this one."""

    @property
    def doubt(self) -> str:
        """Words to follow the gain, unless its whole interval lies above zero."""
        if self.gain.low > 0:
            return ""
        return ", which is a loss" if self.gain.high < 0 else ", which shows no clear gain"


class ActionShares(ReportSection):
    action: str
    logged: float
    current: float | None = None
    new: float

    @property
    def by_policy(self) -> dict[str, float]:
        shares = {"logged": self.logged, "current": self.current, "new": self.new}
        return {policy: share for policy, share in shares.items() if share is not None}


class PolicyPromotion(ReportSection):
    promoted: bool
    reason: str


class PolicySection(ReportSection):
    """Only the lead has it."""

    key = "policy"

    rows: int
    supported: bool
    value: float | None
    """The new policy's value. If too few rows are held out, it is null and the section has no other estimate."""
    low: float | None
    high: float | None
    logged: RivalValue | None = None
    current: RivalValue | None = None
    alone: RivalValue | None = None
    estimator: str = ""
    estimates: dict[str, ValueInterval | None] = {}
    """The new policy's value by each estimator."""
    effective_sample_size: float = 0
    episodes: int | None = None
    discount: float = 0
    actions: list[ActionShares] = []
    promotion: PolicyPromotion | None = None

    @property
    def values(self) -> dict[str, ValueInterval]:
        """Each policy's value, with the new policy's last. It is empty if none was estimated."""
        if self.value is None or self.low is None or self.high is None:
            return {}
        new = ValueInterval(value=self.value, low=self.low, high=self.high)
        values = {"logged": self.logged, "current": self.current, "alone": self.alone, "new": new}
        return {policy: value for policy, value in values.items() if value}

    @property
    def measure(self) -> str:
        """Says what a policy's value is."""
        if self.episodes is None:
            return f"The mean reward on {self.rows:,} held-out decisions"
        return f"The mean return of {self.episodes:,} held-out episodes, discounted by {self.discount:g}"

    @property
    def other_estimates(self) -> dict[str, str]:
        """The new policy's value in words, by the name of each estimator but the main one."""
        return {_ESTIMATORS[name]: one.text() for name, one in self.estimates.items() if one and name != self.estimator}


class PolicyPresenter(Presenter):
    def lines(self, report: Report) -> Lines:
        lines = data_lines(report, _SKIP_REASONS)
        if train := report.section(TrainSection):
            protection = exposure.lines(report, train, _AUDIT)
            lines["Train"] = [training.pace_line(train), *protection, *training.stored_lines(report)]
        if policy := report.section(PolicySection):
            lines["Policy"] = _value_lines(policy) if policy.values else []
            if promotion := policy.promotion:
                lines["Policy"].append(f"It is {'in use' if promotion.promoted else 'not in use'}: {promotion.reason}")
        return lines | {"Predict": scoring_lines(report, "given an action")}

    def page(self, report: Report, curves: Series) -> Page:
        policy, train = report.section(PolicySection), report.section(TrainSection)
        tiles, cards = [], []
        if policy and policy.values:
            tiles += _tiles(policy)
            cards += [_value_card(policy), _actions_card(policy)]
        if policy and policy.promotion:
            cards.append(_promotion_card(policy.promotion, report.section(ModelSection)))
        cards += funnel_cards(report, train, _SKIP_REASONS)
        cards += training.epoch_cards(report, curves)
        if train is None:
            return Page(tiles, cards)
        tiles += [training.rows_tile(train), *scoring_tiles(report)]
        return Page(tiles, cards + exposure.cards(report, train, _AUDIT), caveats=exposure.caveats(report, train))


def _value_lines(policy: PolicySection) -> list[str]:
    values = {_NAMES[key]: value for key, value in policy.values.items()}
    name_width, value_width = max(map(len, values)), max(len(value.text()) for value in values.values())
    lines = [f"{policy.measure}, with 95% intervals:"]
    for name, value in values.items():
        gain = f"  the new one gains {value.gain.text('+')}{value.doubt}" if isinstance(value, RivalValue) else ""
        lines.append(f"  {name:<{name_width}}  {value.text():<{value_width}}{gain}".rstrip())
    lines.append(
        f"By {_ESTIMATORS[policy.estimator]}; the effective sample size is {policy.effective_sample_size:,.0f}"
    )
    lines += [f"By {name}, the new policy has {value}" for name, value in policy.other_estimates.items()]
    commonest = sorted(policy.actions, key=lambda one: -one.new)[:_ACTIONS_IN_A_LINE]
    return [*lines, "It chooses " + ", ".join(f"{_quoted(one.action)} {one.new:.0%}" for one in commonest if one.new)]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _tiles(policy: PolicySection) -> list[Tile]:
    tiles = []
    if rival := policy.current or policy.logged:
        gain, ends = rival.gain.texts("+")
        over = "the version before" if policy.current else "the log"
        tiles.append(Tile("Gain", gain, f"{ends}, over {over}{rival.doubt}"))
    size = f"{policy.effective_sample_size:,.0f}"
    return [*tiles, Tile("Effective sample size", size, f"of {policy.rows:,} held-out rows")]


def _value_card(policy: PolicySection) -> ReportCard:
    rows = [
        IntervalRow(capitalised(_NAMES[key]), one.value, one.low, one.high, *one.texts(), _INKS[key])
        for key, one in policy.values.items()
    ]
    others = "".join(f"; {name} gives {value}" for name, value in policy.other_estimates.items())
    estimate = f"The estimate is {_ESTIMATORS[policy.estimator]}{others}"
    note = Footnote(f"{policy.measure}, with 95% intervals. Higher is better. {estimate}.")
    pill = None if policy.supported else Pill("inconclusive", "warn")
    return ReportCard("value", "What each policy earns", [IntervalChart(rows), note], pill)


def _actions_card(policy: PolicySection) -> ReportCard:
    largest = max(share for one in policy.actions for share in one.by_policy.values())

    def group(one: ActionShares) -> BarGroup:
        first, *others = (Bar("", share / largest, f"{share:.0%}", _INKS[key]) for key, share in one.by_policy.items())
        return BarGroup([first._replace(label=one.action), *others])

    legend = {capitalised(_NAMES[key]): _INKS[key] for key in policy.actions[0].by_policy}
    some = ", for the commonest actions" if len(policy.actions) > _ACTIONS_IN_A_CARD else ""
    note = Footnote(f"The share of held-out rows{some}.", legend)
    return ReportCard("actions", "Mix of actions", [*map(group, policy.actions[:_ACTIONS_IN_A_CARD]), note])


def _promotion_card(promotion: PolicyPromotion, model: ModelSection | None) -> ReportCard:
    title, reason = f"Version {model.version}" if model else "Version", Paragraph(f"{capitalised(promotion.reason)}.")
    return ReportCard("promotion", title, [reason], promotion_pill(promoted=promotion.promoted), wide=True)
