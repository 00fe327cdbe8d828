from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.crypto.key_tree import KeyTree

NUMBERS = [*range(20), 255, 256, 2**40 - 1]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(NUMBERS), max_size=30))
def test_a_destroyed_key_is_not_stored_or_derived_and_all_others_stay(destroyed):
    tree = KeyTree.new()
    keys = {number: tree.key(number) for number in NUMBERS}
    assert len(set(keys.values())) == len(NUMBERS)
    for number in destroyed:
        tree.destroy(number)
    assert not any(keys[number] in tree.stored() for number in destroyed)
    for one in tree, KeyTree.read(tree.stored()):
        assert {number: one.key(number) for number in NUMBERS} == keys | dict.fromkeys(destroyed)
