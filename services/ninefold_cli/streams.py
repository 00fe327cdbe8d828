"""Looks at a stream through its oldest messages, as the commands look at a file."""

from ninefold.errors import InputError, Unavailable
from ninefold.party.home import Home
from ninefold.party.streams import EventLog
from ninefold.plurals import counted
from ninefold.profile import profiling
from ninefold.profile.findings import Profile
from ninefold.spec.stream import kafka_topic
from ninefold.spec.table import Source
from ninefold.tables.columns import check_options
from ninefold.tables.origin import Origin
from ninefold.tables.reader import Reader
from ninefold.tables.stream_sample import StreamSample, check_stream_options
from ninefold_cli.options import with_party


def columns(home: Home, source: Source) -> list[str]:
    """Raises InputError if the topic is not there, or its events lack a column that the options name."""
    check_stream_options(source.options, Origin(source.name))
    sample = _sample(home, source)[0] if kafka_topic(source.path) else StreamSample(source, [])
    if not sample.events:
        return []
    with sample.as_file() as file:
        reader = Reader(file)
    check_options(reader.columns, reader.options, reader.origin)
    return reader.columns


def profile(home: Home, source: Source) -> Profile:
    sample, held = _sample(home, source)
    found = Profile(name=source.name, files=1, settings={}, rows=0, not_data=0)
    if sample.events:
        with sample.as_file() as file:
            found = profiling.profile(file, streamed=True)
    found.settings, found.not_data, found.messages = {"format": "jsonl"}, sample.not_json, held
    if sample.not_json:
        found.warnings.append(f"Of the first {counted(sample.messages, 'message')}, {sample.not_json:,} are not JSON.")
    if not sample.events:
        found.warnings.append("It has no events yet.")
    return found


def _sample(home: Home, source: Source) -> tuple[StreamSample, int]:
    try:
        messages, held = with_party(home, lambda party: EventLog(party, source.name, source.path).sample())
    except Unavailable:
        if home.settings.kafka:
            raise
        raise InputError(f'The events of "{source.name}" can be read only while `ninefold up` runs.') from None
    (sample := StreamSample(source, [])).add(messages)
    sample.require_json()
    return sample, held
