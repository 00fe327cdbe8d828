"""A job's terms in plain words: what would leave each party, and what each would learn."""

import textwrap
from typing import Any

from ninefold.spec.job import Match, Online, Policy, Terms, Train

_WIDTH, _MARGIN = 110, 9


def describe_terms(values: dict[str, Any], party: str) -> list[str]:
    """For a terminal."""
    lines = []
    for name, sentences in in_words(Terms.model_validate(values), party).items():
        wrapped = [line for one in sentences for line in textwrap.wrap(one, _WIDTH, subsequent_indent="  ")]
        lines += [f"{'' if number else name:<{_MARGIN}}{line}" for number, line in enumerate(wrapped)]
    return lines


def in_words(terms: Terms, party: str) -> dict[str, list[str]]:
    """What a person should know before approving, by subject."""
    data = ", ".join(f'"{member.data}" at {member.party}' for member in terms.members)
    sections = {"data": [f"{data}; {terms.lead} leads"]}
    if terms.match:
        sections["match"] = _match(terms.match, terms.lead, terms.partners)
    if terms.train:
        sections["train"] = _train(
            terms.train, terms.lead, terms.partners, "which matched rows have a label, and which are held out"
        )
    if terms.policy:
        sections["policy"] = _policy(terms.policy, terms.lead, terms.partners)
    if terms.online:
        sections["online"] = _online(terms.online, terms.lead, terms.partners)
    if graph := terms.graph:
        sections["graph"] = [f"{graph.model}, {graph.task}; nothing leaves {terms.lead}"]
    if predict := terms.predict:
        model = f'the model "{predict.model}"' if predict.model else "the new model"
        own = f', on "{predict.data[party]}"' if party in predict.data else ""
        sections["predict"] = [f"with {model}{own}; only {terms.lead} gets the scores"]
        if terms.partners:
            sections["predict"].append(f"{terms.lead} receives the same learned numbers for every matched row")
    if terms.partners and (terms.learning or terms.predict):
        sections["serve"] = [
            f"{terms.lead} may then ask live for the model's numbers of any matched row, as the data set's rules allow",
            "its partners learn which matched rows it asks for, and when",
        ]
    if terms.partners:
        sections["stays"] = ["beyond this, no party sends a column, its name, a label, or an ID that the other lacks"]
    return sections


def _match(match: Match, lead: str, partners: list[str]) -> list[str]:
    learned = "how many of its IDs, but not which," if match.count_only else "which of its IDs"
    lines = [f"each party learns {learned} the other has too, and how many the other has"]
    if len(partners) > 1:
        lines = [
            f"each partner learns which of its IDs all parties have, and how many {lead} has",
            f"{lead} learns which of its IDs each partner has, even if another lacks them, and how many each has",
        ]
    if match.keys:
        lines.append(f"by {', then '.join(match.keys)}")
    if match.window:
        lines += [
            f"{lead} learns the time of each of {' and '.join(partners)}'s rows with a shared ID",
            f"they learn which of those {lead}'s rows follow within {match.window}, and how many do",
        ]
    if match.negatives:
        lines += [
            f"{partners[0]}'s other rows are kept as negative examples, and {lead} learns their number",
            f"attribution is the label, so {partners[0]} knows it",
        ]
    return lines


def _policy(policy: Policy, lead: str, partners: list[str]) -> list[str]:
    first, *rest = _train(
        policy.as_train(), lead, partners, "which matched rows have a decision, and which are held out"
    )
    lines = [first, f"it learns from {lead}'s log which action to take; the actions and rewards are its labels", *rest]
    if partners:
        lines += [
            f"{lead} then receives the same numbers for every matched row, to choose its action",
            f"{lead} also receives the numbers of the version in use for the held-out rows, to compare the two",
            "partners learn whether the new version takes its place",
        ]
    return lines


def _online(online: Online, lead: str, partners: list[str]) -> list[str]:
    also = "which of its people have events, how many, in what order, and which events have a label"
    first, *rest = _train(online.as_train(), lead, partners, also)
    course = "runs until it is cancelled" if online.stream else f"replays {lead}'s file in time order"
    lines = [first, f"it {course}, and adds a version every {online.publish_every}", *rest]
    if partners and online.protection == "plain":
        lines.append("an event whose label comes late is asked for again, which shows that label")
    if partners and online.stream:
        lines += [
            "partners learn when each event is learned, which is soon after it happens or its window ends",
            "they also learn about how many new people arrive, and when",
            f"a partner cannot check that {lead} asks only for rows whose ID it has",
        ]
    return lines


def _train(train: Train, lead: str, partners: list[str], also: str) -> list[str]:
    """`also` is what else a partner learns."""
    level = f"{train.protection}, epsilon {train.epsilon:g}" if train.epsilon else train.protection
    lines = [f"{train.model}, {train.task}, protection {level}{', from the last version' * bool(train.warm_start)}"]
    if not partners:
        return lines
    partner = partners[0] if len(partners) == 1 else "each partner"
    numbers = f"{train.most_numbers} learned numbers" if train.most_numbers else "one learned number a class"
    receives = {
        "noise": "gradients with noise, which blurs the labels in one batch but less so over many; it is no guarantee",
        "dp": "gradients of labels that were randomised first, and learns no more of a true one than epsilon allows",
        "encrypted": "only ciphertexts, and sees no gradient",
    }.get(str(train.protection), "gradients, from which the labels can be inferred")
    return [
        *lines,
        f"{lead} receives {numbers} for each matched row, from which it may infer some of {partner}'s columns",
        f"{partner} receives {receives}",
        f"{partner} learns {also}",
    ]
