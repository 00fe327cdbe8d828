"""The log of live decisions: its files, and the table that it becomes."""

import io
import time

import pyarrow.parquet as pq
import pytest

from ninefold.errors import Damaged, InputError, NinefoldError
from ninefold.storage.folder import FolderStorage
from ninefold.storage.sealed import SealedStorage
from ninefold.tables.decision_log import journal
from ninefold.tables.decision_log.entries import Decision, Tickets, packed
from ninefold.tables.decision_log.journal import DecisionJournal, JournalWriter
from ninefold.tables.decision_log.table import DecisionTable

TICKETS = Tickets(str.encode, "offer")
ABOUT = {
    "kinds": {"age": "number"},
    "columns": {"id": "id", "action": "ad"},
    "id_kinds": ["id"],
    "ignored": [],
    "options": {},
}


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MERGED_AT_ONCE", 3)
    return SealedStorage(FolderStorage(tmp_path), "shop", lambda: bytes(32))


def write(writer, times):
    for at in times:
        writer.append([packed({"time": at})])
        if writer.can_merge:
            writer.merge()


def times(storage):
    return [entry["time"] for entry in DecisionJournal(storage, "offer")]


def decided(at, *features, version=1, about=ABOUT):
    made = [tuple(Decision(TICKETS.new(), "ann", "a", 0.5, True, None, None, values)) for values in features]
    return {"time": at, "version": version, "about": about, "decisions": made}


def table_of(storage, *entries, **options):
    JournalWriter(storage, "offer").append(list(map(packed, entries)))
    DecisionTable(storage, "offer", **options).write(file := io.BytesIO(), whole=True)
    return pq.ParquetFile(file).read().to_pydict()


def test_files_merge_and_each_entry_is_read_once(storage):
    write(JournalWriter(storage, "offer"), range(29))
    write(JournalWriter(storage, "other"), [0])
    write(JournalWriter(storage, "offer"), [29])
    assert times(storage) == list(range(30))
    assert len(storage.files(journal.folder_of("offer"))) == 4


def test_a_merge_that_is_cut_off_repeats_nothing(storage, monkeypatch):
    monkeypatch.setattr(storage, "delete", lambda path: None)
    write(JournalWriter(storage, "offer"), range(10))
    assert times(storage) == list(range(10))


def test_a_reader_keeps_its_moment_while_the_files_merge_under_it(storage):
    write(writer := JournalWriter(storage, "offer"), range(5))
    reading = iter(log := DecisionJournal(storage, "offer"))
    seen = [next(reading)["time"]]
    write(writer, range(5, 30))
    assert seen + [entry["time"] for entry in reading] == [entry["time"] for entry in log] == list(range(5))


def test_a_failed_write_loses_nothing_else(storage, monkeypatch):
    write(writer := JournalWriter(storage, "offer"), range(2))
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(storage, "create", lambda path: 1 / 0)
        write(writer, [2])
    write(writer, range(3, 8))
    assert times(storage) == [0, 1, 3, 4, 5, 6, 7]


def test_what_is_erased_during_a_merge_stays_erased(storage, monkeypatch):
    write(writer := JournalWriter(storage, "offer"), range(2))
    real = journal._write

    def erase_meanwhile(storage, file, lines):
        lines = list(lines)
        monkeypatch.setattr(journal, "_write", real)
        journal.rewrite(storage, journal.FOLDER, lambda entry: entry if entry["time"] != 1 else None)
        return real(storage, file, lines)

    monkeypatch.setattr(journal, "_write", erase_meanwhile)
    write(writer, range(2, 5))
    assert times(storage) == [0, 2, 3, 4]


def test_a_lost_file_and_a_later_format_are_errors(storage):
    write(JournalWriter(storage, "offer"), range(2))
    first = storage.files(journal.FOLDER)[0]
    with storage.create(first) as file:
        file.write(b"ninefold decisions 2\n")
    with pytest.raises(NinefoldError, match="later release"):
        times(storage)
    storage.delete(first)
    with pytest.raises(Damaged):
        times(storage)


def test_the_last_reward_counts_and_none_is_zero(storage):
    entry = decided(10, [1], [2], [None])
    one, two, _ = (Decision(*made).decision for made in entry["decisions"])
    JournalWriter(storage, "offer").append([packed({"time": 13, "rewards": [(one, 7), (two, 1), (two, -2.5)]})])
    table = table_of(storage, entry, {"time": 12, "rewards": [(one, 5), (TICKETS.new(), 9)]})
    assert (table["reward"], table["rewarded"], table["age"]) == ([7, -2.5, 0], [True, True, False], [1, 2, None])
    assert DecisionTable(storage, "offer").by_version() == [
        {"version": 1, "decisions": 3, "rewarded": 2, "mean_reward": 1.5}
    ]


def test_versions_with_other_features_share_a_table_whose_names_never_collide(storage):
    later = ABOUT | {"kinds": {"reward": "category", "age": "number"}}
    table = table_of(storage, decided(1, [30]), decided(2, ["gold", 40], version=2, about=later))
    assert (table["age"], table["reward"], table["reward_"]) == ([30, 40], [None, "gold"], [0, 0])
    options = DecisionTable(storage, "offer").options
    assert (options.action, options.reward, options.episode) == ("ad", "reward_", None)


def test_young_decisions_wait_and_an_empty_log_says_so(storage):
    with pytest.raises(InputError, match="No decision"):
        DecisionTable(storage, "offer")
    assert table_of(storage, decided(1, [30]), decided(time.time(), [40]), until=5)["age"] == [30]
    with pytest.raises(InputError, match="All 2 decisions"):
        DecisionTable(storage, "offer", until=0)


def test_a_decision_is_known_only_to_its_model():
    name = TICKETS.new()
    assert TICKETS.knows(name) and not Tickets(str.encode, "other").knows(name)
    assert not any(map(TICKETS.knows, ["", "é" * 32, name[:-1], name + "0", name[1:] + name[0]]))
