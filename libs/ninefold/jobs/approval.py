"""A job's terms in plain words: what would leave each party, and what each would learn."""

import textwrap
from typing import Any

from ninefold.jobs.job import Match, Online, Policy, Terms, Train
from ninefold.report.exposure import counted, with_names

_WIDTH, _MARGIN = 110, 9
_REFRESHED = "where {partner}'s rows have been refreshed, {lead} learns who has changed, and how their scores moved"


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
        sections["train"] = _train(terms.train, terms)
    if terms.policy:
        sections["policy"] = _policy(terms.policy, terms)
    if terms.online:
        sections["online"] = _online(terms.online, terms)
    if graph := terms.graph:
        sections["graph"] = [f"{graph.model}, {graph.task}; nothing leaves {terms.lead}"]
    if predict := terms.predict:
        model = f'the model "{predict.model}"' if predict.model else "the new model"
        own = f', on "{predict.data[party]}"' if party in predict.data else ""
        sections["predict"] = [f"with {model}{own}; only {terms.lead} gets the scores"]
        if terms.partners:
            sections["predict"] += _named(_predict(terms), terms)
    if terms.partners and (terms.learning or terms.predict):
        sections["serve"] = [
            f"{terms.lead} may then ask live for the model's numbers of any matched row, as the data set's rules allow",
            "its partners learn which matched rows it asks for, and when",
            f"no later rule can take back the numbers that {terms.lead} has received in this job",
        ]
    if terms.partners:
        sections["stays"] = ["beyond this, no party sends a column, its name, a label, or an ID that the other lacks"]
    return sections


def warning(terms: Terms) -> str | None:
    """For a job that trains with partners under a level that gives their columns away."""
    train = terms.learning
    if not terms.partners or train is None or train.level.one_pass:
        return None
    claim = with_names(train.level.words.claim, terms.parties, train.epsilon)
    return f"Under the protection “{train.level.name}”, {claim}"


def _named(lines: list[str], terms: Terms) -> list[str]:
    """The lines must hold no text of a user's, whose braces would be read as fields."""
    epsilon = terms.learning.epsilon if terms.learning else None
    return [with_names(line, terms.parties, epsilon) for line in lines]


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
            f"they count as matched rows below, so {lead} receives the same numbers for them",
            f"attribution is the label, so {partners[0]} knows it",
        ]
    return lines


def _train(train: Train, terms: Terms) -> list[str]:
    roles = "which matched rows have a label, and which are held out"
    if terms.match and terms.match.negatives:
        roles = "which rows are held out"
    lines = [_heading(train)]
    if terms.partners:
        lines += [*_exchange(train), _roles(train, roles)]
    return _named(lines + _if_resumed(terms), terms)


def _policy(policy: Policy, terms: Terms) -> list[str]:
    train = policy.as_train()
    lines = [
        _heading(train),
        "it learns from {lead}'s log which action to take; the actions and rewards are its labels",
    ]
    if terms.partners:
        lines += [*_exchange(train), _roles(train, "which matched rows have a decision, and which are held out")]
        if train.level.one_pass:
            lines += [
                "{lead} chooses each row's action from the same scores",
                "if the version in use was also trained in one pass, {lead} receives its scores for every matched row "
                "too, to compare the two",
                *([] if train.warm_start else [_REFRESHED]),
            ]
        else:
            lines += [
                "{lead} then receives such numbers for every matched row, to choose its action",
                "{lead} also receives the numbers of the version in use, to compare the two",
            ]
        lines.append("partners learn whether the new version takes the place of the one in use")
    return _named(lines + _if_resumed(terms), terms)


def _online(online: Online, terms: Terms) -> list[str]:
    train, level = online.as_train(), online.level
    course = "runs until it is cancelled" if online.stream else "replays {lead}'s file in time order"
    lines = [_heading(train), f"it {course}, and adds a version every {online.publish_every}"]
    if not terms.partners:
        return _named(lines, terms)
    if level.one_pass:
        first = counted(online.fit_after, "matched event") if online.fit_after else "matched events"
        lines.append(f"{{partner}}'s layer is fitted once, on the first {first}, which {{lead}}'s own model scores")
    lines += [
        *_exchange(train),
        "{partner} learns which of its people have events, how many, and in what order",
        _roles(train, "which events have a label, and which versions pass the gate"),
    ]
    if level.one_pass:
        lines.append("when the model is used, {partner} can tell whether any joint version has passed")
    if level.one_pass and online.stream:
        lines.append("{lead} also learns the fold of each of {partner}'s rows, without its ID")
    if not level.hides_labels:
        lines.append("an event whose label comes late may be asked for again, which shows that label")
    if online.stream:
        lines += [
            "partners learn when each event is learned, which is soon after it happens or its window ends",
            "they also learn about how many new people arrive, and when",
            "a partner cannot check that {lead} asks only for rows whose ID it has",
        ]
    return _named(lines + _if_resumed(terms), terms)


def _predict(terms: Terms) -> list[str]:
    train = terms.train or terms.policy
    if train is None:  # The terms name a stored model, and not its level.
        return [
            "{lead} receives that model's numbers from {partner} for every matched row",
            "if the model was trained in one pass, these are the few scores of its fit, which repeat for an "
            "unchanged row",
            "if it was trained in any other way, {lead} can rebuild most of {partner}'s columns",
            _REFRESHED,
        ]
    if not train.level.one_pass:
        return ["{lead} receives the trained model's numbers for every matched row"]
    if all(terms.data(party, to_score=True) == terms.data(party) for party in terms.parties):
        return ["it repeats the scores that {lead} received in training, and so shows no new numbers"]
    return [
        "{lead} receives the same layer's scores for every matched row; they repeat for a row that it trained on",
        _REFRESHED,
    ]


def _heading(train: Train) -> str:
    level = f"{train.level.name}, epsilon {train.epsilon:g}" if train.epsilon else train.level.name
    start = ", from the last version" if train.warm_start else ""
    return f"{train.model}, {train.task}, protection {level}{start}"


def _exchange(train: Train) -> list[str]:
    """What crosses in each direction, and what follows from it."""
    words, most = train.level.words, train.most_numbers
    receives = f"{{partner}} receives {words.partner_receives}"
    if not (train.level.one_pass and most):
        numbers = counted(most, "learned number") if most else "one learned number a class"
        return [
            f"{{lead}} receives {numbers} for each matched row, and new ones in every pass",
            words.lead_learns,
            receives,
        ]
    scores = counted(most, "score") if train.cut_width else f"at most {counted(most, 'score')}"
    lines = [
        f"{{lead}} receives {scores} from {{partner}} for each matched row, with noise, and each person's fold "
        "(one of ten)",
        "`cut_width` fixes that number, however few columns {partner} has"
        if train.cut_width
        else "a partner with few columns contributes fewer scores",
        words.lead_learns,
        "equal rows get scores that are close, so where rows repeat, one known person shows others like them",
        "each new fit shows new numbers, and enough fits give the columns away",
    ]
    if train.warm_start:
        lines += ["this job keeps {partner}'s layer, if the last version has one, and is then no new fit", _REFRESHED]
    return [*lines, receives, "{partner} can time {lead}'s training, and so tell about how many epochs it took"]


def _roles(train: Train, which: str) -> str:
    if train.level.one_pass:
        return f"{{partner}} does not learn {which.replace(', and ', ', or ')}"
    return f"{{partner}} learns {which}"


def _if_resumed(terms: Terms) -> list[str]:
    if not (terms.names_noise and terms.learning):
        return []
    return [f"this level no longer exists, so any further training of this job is under {terms.learning.level.name}"]
