"""A data set's profile, in words."""

from ninefold.plurals import counted
from ninefold.profile.findings import Profile
from ninefold.tables.shapes import in_words
from ninefold_cli.output import say, say_table


def say_profile(profile: Profile) -> None:
    files = f" in {profile.files:,} files" if profile.files > 1 else ""
    skipped = f", and {profile.not_data:,} more that {'is' if profile.not_data == 1 else 'are'} not data"
    size = f"{counted(profile.rows, 'row')} of {counted(len(profile.columns), 'column')}"
    say(f"{profile.name}: {size}{files}{skipped if profile.not_data else ''}.")
    if profile.messages is None:
        say(f"Read with {', '.join(f'{key} = {value!r}' for key, value in profile.settings.items())}.\n")
    else:
        say(f"They are the first events of a stream that holds {counted(profile.messages, 'message')}.\n")
    rows = [(column.name, column.role, column.type, _share(column.missing, profile.rows)) for column in profile.columns]
    say_table(("column", "role", "type", "missing"), rows, empty="")
    lines = []
    for kind, ids in profile.ids.items():
        counts = (
            f"{ids.distinct:,} distinct, {ids.repeated:,} repeated, {ids.missing:,} missing, {ids.damaged:,} damaged"
        )
        lines.append(("IDs", counts if kind == "id" else f"{kind}: {counts}"))
        if ids.shapes:
            lines.append(("", in_words(ids.shapes)))
    if label := profile.label:
        labelled = label.positive + label.negative
        lines.append(("Label", f"positive on {_share(label.positive, labelled)} of {labelled:,} labelled rows"))
    lines += [("Warning", warning) for warning in profile.warnings]
    lines += [("Problem", problem) for problem in profile.problems]
    say()
    for title, line in lines:
        say(f"{title:<9}{line}")
    if not profile.warnings and not profile.problems:
        say("Nothing looks wrong.")


def _share(count: int, rows: int) -> str:
    return f"{count:,} ({count / rows:.1%})" if count else "0"
