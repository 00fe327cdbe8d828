"""What a job has shown of one party's data to another, as lines of the summary and as cards."""

from typing import NamedTuple

from ninefold.plurals import counted
from ninefold.protection.disclosure import Disclosure, disclosure_of, with_names
from ninefold.report.page import Bar, Block, Footnote, Ink, Paragraph, Pill, ReportCard, Subheading
from ninefold.report.presenter import Report
from ninefold.report.train_section import TrainSection

_LOWER_BOUNDS = "These figures are lower bounds: a better attack may learn more"
_COLUMNS_IN_A_LINE, _COLUMNS_IN_A_CARD = 3, 12


class AttackGroup(NamedTuple):
    """The attacks that start from the same knowledge."""

    in_a_line: str
    heading: str
    labels: dict[str, str]
    """Each attack's label, by its key under `train.leak`."""


class LabelAudit(NamedTuple):
    """The words for an audit of what partners could tell of the lead's labels."""

    groups: tuple[AttackGroup, ...]
    in_a_line: str
    in_a_card: str


ON_GRADIENTS = (
    AttackGroup(
        "one batch's gradients",
        "One batch's gradients",
        {"norm": "Length", "direction": "First direction", "residual": "Last directions"},
    ),
    AttackGroup(
        "gradients over all epochs",
        "Gradients over all epochs",
        {
            "norm_over_epochs": "Length",
            "direction_over_epochs": "First direction",
            "residual_over_epochs": "Last directions",
        },
    ),
)
ON_ACTIVATIONS = AttackGroup(
    "activations, and 40 known labels",
    "The partner's activations",
    {"spectral": "First direction", "probe": "With 40 known labels"},
)
LABELS = LabelAudit((*ON_GRADIENTS, ON_ACTIVATIONS), "labels", "labels")


def received(report: Report, numbers: int, *, fixed_scores: bool) -> list[str]:
    """Says how many numbers the lead has of each person. Reports of early releases have no count."""
    lead, partners = report.terms.lead, report.terms.partners
    if not (numbers and partners):
        return []
    amount, source = counted(numbers, "number"), partners[0] if report.leads else report.party
    if report.leads and len(partners) > 1:
        amount, source = f"at most {amount}", "each partner"
    lines = [f"In this job, {lead} received {amount} about each person from {source}"]
    if fixed_scores:
        lines.append("Each number can show up to one column's worth of a partner's table")
    return lines


def leak_card(blocks: list[Block], pill: Pill | None = None) -> ReportCard:
    return ReportCard("leak", "What could leak", blocks, pill)


def lines(report: Report, train: TrainSection, audit: LabelAudit = LABELS) -> list[str]:
    if not report.terms.partners:
        return []
    disclosure = _disclosure(report, train)
    findings = _attack_lines(train, audit) if disclosure.audits_labels else []
    if columns := list(train.recoverable.items())[:_COLUMNS_IN_A_LINE]:
        most = ", ".join(f"{share:.0%} of {name}" for name, share in columns)
        findings += [
            f"If {report.terms.lead} knew your columns for 1,000 people, it could infer for the others at least {most}",
            f"That is {disclosure.recoverable_basis}",
        ]
    if findings:
        findings.append(_LOWER_BOUNDS)
    numbers = received(report, train.scores_per_person, fixed_scores=disclosure.fixed_scores)
    return [f"Protection is {disclosure.level}: {disclosure.claim}", *numbers, *findings]


def cards(report: Report, train: TrainSection, audit: LabelAudit = LABELS) -> list[ReportCard]:
    if not report.terms.partners:
        return []
    disclosure = _disclosure(report, train)
    numbers = received(report, train.scores_per_person, fixed_scores=disclosure.fixed_scores)
    blocks: list[Block] = [Paragraph(f"Under this protection, {disclosure.claim}.", warns=disclosure.tone != "info")]
    blocks += [Paragraph(f"{sentence}.") for sentence in numbers]
    if train.leak and disclosure.audits_labels:
        blocks += _attack_blocks(train, audit)
    found = [leak_card(blocks, Pill(disclosure.level, disclosure.tone))]
    if train.recoverable:
        found.append(_recoverable_card(report, train, disclosure))
    return found


def caveats(report: Report, train: TrainSection) -> list[str]:
    caveat = _disclosure(report, train).terms_caveat
    return [caveat] if caveat and report.terms.partners else []


def _disclosure(report: Report, train: TrainSection) -> Disclosure:
    """The level's disclosure, with the parties' names filled in."""
    found = disclosure_of(
        train.protection, states_cut_width=train.states("cut_width"), counts_scores=train.states("scores_per_person")
    )
    claim, caveat = (
        with_names(text, report.terms.parties, train.epsilon) for text in (found.claim, found.terms_caveat)
    )
    return found._replace(claim=claim, terms_caveat=caveat)


def _attack_lines(train: TrainSection, audit: LabelAudit) -> list[str]:
    best = {group.in_a_line: max(train.leak.get(key) or 0 for key in group.labels) for group in audit.groups}
    if not any(best.values()):
        return []
    return [
        f"A partner could tell the {audit.in_a_line} at least this well (0.5 is a guess, and 1 is all):",
        *(f"  AUC {auc:.2f} from {source}" for source, auc in best.items() if auc),
    ]


def _attack_blocks(train: TrainSection, audit: LabelAudit) -> list[Block]:
    blocks: list[Block] = []
    for group in audit.groups:
        if any(map(train.leak.get, group.labels)):
            blocks.append(Subheading(group.heading))
        for key, label in group.labels.items():
            if auc := train.leak.get(key):
                blocks.append(Bar(label, 2 * auc - 1, f"{auc:.2f}", _severity(auc)))
    scale = f"The AUC of each attack on the {audit.in_a_card}: 0.5 is a guess, and 1 is every label"
    return [*blocks, Footnote(f"{scale}. {_LOWER_BOUNDS}.")]


def _severity(auc: float) -> Ink:
    if auc <= 0.6:
        return "good"
    return "warn" if auc < 0.85 else "bad"


def _recoverable_card(report: Report, train: TrainSection, disclosure: Disclosure) -> ReportCard:
    columns = list(train.recoverable.items())[:_COLUMNS_IN_A_CARD]
    bars = [Bar(name, share, f"{share:.0%}", "good" if share < 0.3 else "warn") for name, share in columns]
    note = Footnote(
        "The share of each column's variance, if it knew that column for 1,000 of the people, "
        f"{disclosure.recoverable_basis}. {_LOWER_BOUNDS}."
    )
    return ReportCard("recoverable", f"What {report.terms.lead} could infer of your columns", [*bars, note])
