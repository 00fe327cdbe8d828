import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.crypto import sealed_file
from ninefold.errors import Damaged, InputError
from ninefold.storage.folder import FolderStorage
from ninefold.storage.s3 import S3Storage
from ninefold.storage.sealed import SealedStorage
from tests.storage.test_contract import read, write

SEGMENT = sealed_file.SEGMENT_BYTES
CONTENT = b"".join(b"row %11d " % number for number in range(3 * SEGMENT // 16 + 9))
PLACES = st.builds(lambda whole, rest: max(whole * SEGMENT + rest, 0), st.integers(0, 3), st.integers(-2, 2))


def sealed(bare, party="shop", root=bytes(32), **options):
    return SealedStorage(bare, party, lambda: root, **options)


@pytest.fixture
def bare(tmp_path):
    return FolderStorage(tmp_path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(PLACES, min_size=1, max_size=4), st.lists(st.tuples(PLACES, PLACES), max_size=5))
def test_any_writes_and_reads_agree_with_a_plain_file(ends, reads):
    stored = io.BytesIO()
    writer = sealed_file.SealedWriter(stored, "name", bytes(8), bytes(32))
    for end in sorted(ends):
        writer.write(CONTENT[writer.tell() : end])
    writer.finish()
    stored.seek(0)
    reader, plain = sealed_file.SealedReader(stored, "name", lambda key_id: bytes(32)), io.BytesIO(CONTENT[: max(ends)])
    for place, size in reads:
        assert reader.seek(place) == plain.seek(place)
        assert reader.read(size) == plain.read(size)
        ours, theirs = bytearray(size), bytearray(size)
        assert (reader.readinto(ours), ours, reader.tell()) == (plain.readinto(theirs), theirs, plain.tell())
    reader.seek(0)
    assert reader.read() == plain.getvalue()


def test_a_file_that_is_cut_altered_lengthened_or_reordered_is_refused(bare):
    write(sealed(bare), "models/a/file", CONTENT)
    whole, size = read(bare, "models/a/file"), SEGMENT + 16
    assert b"row    " not in whole
    head = len(whole) - len(CONTENT) - 4 * 16
    damaged = [whole[:end] for end in (0, 5, head, head + 16, head + size, head + size + 3, head + 3 * size, -1)]
    damaged += [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 20, 40, head, 2 * size, len(whole) - 1)
    ]
    damaged += [
        whole + b"!",
        whole[:head] + whole[head + size : head + 2 * size] + whole[head : head + size] + whole[head + 2 * size :],
    ]
    for content in [*damaged, CONTENT]:
        write(bare, "models/a/file", content)
        with pytest.raises(Damaged):
            read(sealed(bare), "models/a/file")
    write(bare, "models/a/file", whole[: head + size])
    with pytest.raises(Damaged), sealed(bare).open("models/a/file") as file:
        file.seek(2 * SEGMENT)
        file.read(10)


def stored_form(content):
    writer = sealed_file.SealedWriter(stored := io.BytesIO(), "name", bytes(8), bytes(32))
    writer.write(content)
    writer.finish()
    return stored.getvalue()


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 39, 40, 41, 56, 80, 96, 120, 121])
def test_a_file_of_any_other_length_does_not_open_and_so_cannot_be_read_in_any_way(monkeypatch, size):
    """Segments are small here, so that every length can be tried."""
    monkeypatch.setattr(sealed_file, "SEGMENT_BYTES", 40)
    monkeypatch.setattr(sealed_file, "_STORED_BYTES", 56)

    def opened(stored):
        return sealed_file.SealedReader(io.BytesIO(stored), "name", lambda key_id: bytes(32))

    whole = stored_form(CONTENT[:size])
    assert opened(whole).read() == CONTENT[:size]
    body = whole[len(stored_form(b"")) - 16 :]
    for longer in whole + bytes(3 * 56), whole + body * 11, whole + body[-56:] * 11:
        for length in set(range(len(whole) + 3 * 56)) - {len(whole)}:
            with pytest.raises(Damaged):
                opened(longer[:length])


@pytest.mark.parametrize("takes_clear", [False, True], ids=["a new home", "a home that also has clear files"])
def test_a_stored_table_that_is_cut_or_lengthened_near_any_boundary_is_refused(bare, tmp_path, takes_clear):
    storage, table = sealed(bare, takes_clear=takes_clear), pa.table({"cell": [CONTENT[: 2 * SEGMENT]]})
    with storage.create("jobs/a/rows") as file:
        pq.write_table(table, file, compression="none")
    with storage.open("jobs/a/rows") as file:
        assert pq.read_table(file) == table
        with pytest.raises(OSError, match="before the start"):
            file.seek(-1)
    whole, head = read(bare, "jobs/a/rows"), len(stored_form(b"")) - 16
    boundaries = [*range(head, len(whole), SEGMENT + 16), len(whole), head + 3 * (SEGMENT + 16)]
    for length in {*range(head), *(at + by for at in boundaries for by in range(-18, 19))} - {len(whole)}:
        (tmp_path / "jobs/a/rows").write_bytes((whole + whole)[:length])
        with pytest.raises(Damaged), storage.open("jobs/a/rows") as file:
            file.seek(0, io.SEEK_END)


def test_a_file_opens_only_at_its_path_for_its_party_under_its_root_key(bare):
    write(sealed(bare), "models/a/1/file")
    for path in "models/a/2/file", "models/b/1/file":
        write(bare, path, read(bare, "models/a/1/file"))
        with pytest.raises(Damaged):
            read(sealed(bare), path)
    with pytest.raises(Damaged):
        read(sealed(bare, party="bank"), "models/a/1/file")
    with pytest.raises(InputError, match="The root key does not open"):
        read(sealed(bare, root=b"1" * 32), "models/a/1/file")


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_copy_of_an_erased_file_does_not_open(request, bare, kind):
    bare = S3Storage(request.getfixturevalue("bucket")) if kind == "s3" else bare
    storage = sealed(bare)
    for path in "models/a/file", "models/a/scrap", "models/b/file":
        write(storage, path, CONTENT)
    storage.clear("models/a", keep=frozenset({"models/a/file"}))
    assert read(sealed(bare), "models/a/file") == CONTENT
    copy = read(bare, "models/a/file")
    storage.clear("models/a")
    write(bare, "models/a/file", copy)
    with pytest.raises(Damaged):
        read(storage, "models/a/file")
    assert read(storage, "models/b/file") == CONTENT


def test_a_key_that_is_made_during_a_rotation_follows_it(bare):
    roots = iter([bytes(32), *[b"1" * 32] * 2])
    write(SealedStorage(bare, "shop", lambda: next(roots)), "jobs/a/file")
    assert read(sealed(bare, root=b"1" * 32), "jobs/a/file") == b"content"
