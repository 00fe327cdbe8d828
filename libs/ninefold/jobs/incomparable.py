"""Says why two versions that share no measurement cannot be compared, and how to get a comparison if there is a way."""

from ninefold.models.registry import Version

_BY_TASK = {
    "recall": "Each was measured on its own rows and items, and scoring a table does not measure a recall model.",
    "policy": "Each value is estimated from that version's own log. The report of the job that learned a version "
    "compares it with the version then in use, on the same decisions.",
}
_WAY = (
    "To compare them, score one table with each, by `version` under [predict]. The table needs the label, and people "
    "whom neither was trained on."
)


def why_incomparable(version: Version, other: Version) -> str:
    pair = version, other
    if version.half.task != other.half.task:
        return "They are for different tasks."
    if reason := _BY_TASK.get(version.half.task):
        return reason
    known = [one.half.trained_on for one in pair]
    if not (known[0] and known[1] and set(known[0].kinds) & set(known[1].kinds)):
        return (
            "The people whom they were trained on are not all listed by one kind of ID, and so cannot be left out. "
            "No fair comparison is possible, unless they have the same holdout."
        )
    if any(one.online for one in pair):
        return f"An online version's figures are of the events that it had seen by then. {_WAY}"
    if all(one.half.holdout for one in pair):
        return f"They were measured on different rows. {_WAY}"
    return f"They are not known to have been measured on the same unseen rows. {_WAY}"
