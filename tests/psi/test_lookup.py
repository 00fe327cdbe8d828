import pytest

from ninefold.errors import ProtocolError
from ninefold.psi import lookup, ristretto

IDS = [b"ann", b"bob", b""]


def test_an_answer_gives_the_partners_own_tags_and_no_two_questions_are_alike():
    key, one, other = ristretto.random_scalar(), lookup.Question(IDS), lookup.Question(IDS)
    assert one.outputs(lookup.answer(key, one.points, "shop"), "paper") == lookup.outputs(key, IDS)
    assert not set(lookup.outputs(key, IDS)) & set(lookup.outputs(ristretto.random_scalar(), IDS))
    points = one.points + other.points
    assert len({points[at : at + 32] for at in range(0, len(points), 32)}) == 2 * lookup.PADDED_TO


@pytest.mark.parametrize("points", [b"", bytes(256), b"\xff" * 256, bytes(255), bytes(32 * 1032)])
def test_what_is_no_batch_of_points_is_refused(points):
    with pytest.raises(ProtocolError):
        lookup.answer(ristretto.random_scalar(), points[: 32 * lookup.count(points, "shop")], "shop")
    with pytest.raises(ProtocolError):
        lookup.Question(IDS).outputs(points, "paper")
