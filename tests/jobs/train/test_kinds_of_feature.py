"""Each kind of feature carries something that no other does."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw

from ninefold.errors import InputError
from ninefold.nn import vocabulary
from tests.jobs.train.jobs import at_both_levels
from tests.jobs.train.whole import Whole

pytestmark = pytest.mark.slow

ROWS = 2000


def as_kind(kind, values):
    return {"x": values, "options": {"types": {"x": kind}} if kind else {}}


@pytest.mark.parametrize(
    ("write", "protection"),
    [*((write, "plain") for write in (list, json.dumps, "|".join, str)), (list, None)],
    ids=["Parquet", "JSON", "bars", "Python", "default"],
)
async def test_a_list_tells_what_is_in_it(tmp_path, write, protection):
    random = np.random.default_rng(0)
    baskets = [[f"item-{n}" for n in random.choice(30, random.integers(0, 12), replace=False)] for _ in range(ROWS)]
    paper = as_kind(None if write is list else "list", [write(basket) for basket in baskets])
    shop = {"y": ["item-7" in one for one in baskets]}
    job = Whole(tmp_path, shop, paper, as_csv=write is not list, epochs=3, protection=protection)
    assert await job.auc() > 0.99


async def test_by_default_a_list_tells_how_often_it_has_an_item(tmp_path):
    counts = np.random.default_rng(0).integers(0, 7, 600)
    paper = {"x": [["tea"] * count + ["milk"] * (6 - count) + ["salt"] * (row % 2) for row, count in enumerate(counts)]}
    assert await Whole(tmp_path, {"y": counts > 3}, paper, protection=None).auc() > 0.99


async def test_by_default_a_sequence_tells_its_latest_item_and_a_list_does_not(tmp_path):
    orders = [np.random.default_rng(seed).permutation([*"abcdef"]).tolist() for seed in range(1000)]
    shop = {"y": [one[-1] in "abc" for one in orders]}
    assert await Whole(tmp_path / "sequence", shop, as_kind("sequence", orders), protection=None).auc() > 0.98
    assert await Whole(tmp_path / "list", shop, as_kind("list", orders), epochs=2, protection=None).auc() < 0.65


async def test_a_sequence_tells_the_order_and_a_list_does_not(tmp_path):
    orders = [np.random.default_rng(seed).permutation([*"abcdef"]).tolist() for seed in range(ROWS)]
    shop = {"y": [one.index("a") < one.index("b") for one in orders]}
    assert await Whole(tmp_path / "sequence", shop, as_kind("sequence", orders)).auc() > 0.98
    assert await Whole(tmp_path / "list", shop, as_kind("list", orders), epochs=2).auc() < 0.6


@at_both_levels
async def test_a_text_is_known_by_its_words_in_any_case_and_script(tmp_path, protection):
    random = np.random.default_rng(0)
    liked, filler = random.random(ROWS) < 0.5, ["the", "parcel", "came", "and", "它", "été"]
    verdicts = np.where(
        liked, random.choice(["Great!", "GREAT", "很好用"], ROWS), random.choice(["poor,", "很差劲"], ROWS)
    )
    reviews = [f"{n} " + " ".join(random.permutation([*filler, verdict])) for n, verdict in enumerate(verdicts)]
    assert (
        await Whole(tmp_path / "text", {"y": liked}, as_kind("text", reviews), epochs=2, protection=protection).auc()
        > 0.99
    )
    assert (
        await Whole(tmp_path / "category", {"y": liked}, as_kind(None, reviews), epochs=2, protection=protection).auc()
        < 0.6
    )


@pytest.mark.parametrize(("as_csv", "protection"), [(False, "plain"), (True, "plain"), (False, None)])
async def test_a_vector_has_a_direction(tmp_path, as_csv, protection):
    vectors = 1000 + np.random.default_rng(0).normal(size=(ROWS, 24))
    cells = [None, *(json.dumps(one) if as_csv else one for one in vectors[1:].tolist())]
    shop = {"y": (vectors - 1000) @ np.linspace(-1, 1, 24) > 0}
    assert (
        await Whole(
            tmp_path, shop, as_kind("vector" * as_csv, cells), as_csv=as_csv, epochs=3, protection=protection
        ).auc()
        > 0.95
    )


@at_both_levels
async def test_a_category_of_more_values_than_get_a_row_is_still_learned(tmp_path, monkeypatch, protection):
    monkeypatch.setattr(vocabulary, "MOST_VALUES", 5)
    monkeypatch.setattr(vocabulary, "_PEOPLE_A_SHARED_ROW", 1)
    numbers = np.random.default_rng(0).integers(0, 100, 2 * ROWS)
    assert (
        await Whole(
            tmp_path, {"y": numbers % 2}, {"x": [f"shop-{n}" for n in numbers]}, epochs=2, protection=protection
        ).auc()
        > 0.97
    )


SEGMENTS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
STROKES = {"a": (0, 0, 1, 0), "b": (1, 0, 1, 1), "c": (1, 1, 1, 2), "d": (0, 2, 1, 2), "e": (0, 1, 0, 2)}
STROKES |= {"f": (0, 0, 0, 1), "g": (0, 1, 1, 1)}


def halves(digit, random):
    """A generated digit of seven segments, moved about and noisy, as the files of its left and its right half."""
    image, (left, top) = Image.fromarray(random.integers(0, 90, (20, 16), np.uint8)), random.integers(1, 5, 2)
    for x, y, to_x, to_y in map(STROKES.get, SEGMENTS[digit]):
        ImageDraw.Draw(image).line([left + 10 * x, top + 7 * y, left + 10 * to_x, top + 7 * to_y], 255, 2)
    files = io.BytesIO(), io.BytesIO()
    image.crop((0, 0, 8, 20)).save(files[0], "PNG")
    image.crop((8, 0, 16, 20)).convert("RGB").resize((16, 40)).save(files[1], "JPEG")
    return [file.getvalue() for file in files]


@at_both_levels
async def test_a_digit_is_read_from_an_image_whose_halves_are_at_two_parties(tmp_path, protection):
    random = np.random.default_rng(0)
    digits = random.integers(0, 10, 1200)
    left, right = zip(*(halves(digit, random) for digit in digits), strict=True)
    paper = {"image": [{"bytes": one, "path": "unused.jpg"} for one in right]}
    job = Whole(
        tmp_path,
        {"image": left, "y": digits},
        paper,
        task="multiclass",
        batch_size=32,
        learning_rate=None,
        protection=protection,
    )
    report = await job.train()
    assert report["metrics"]["accuracy"] > 0.97 > 0.8 > report["alone"]["accuracy"]
    assert np.mean(np.array((await job.scores())["prediction"].to_pylist(), int) == digits) > 0.97


PNG = halves(0, np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("paper", "words"),
    [
        (as_kind(None, [PNG, b"secret", None, PNG]), "no image .* on row 2"),
        (as_kind(None, [PNG[:90]] * 4), 'An image in "x" is damaged'),
        (as_kind("image", ["secret.png"] * 4), "cannot be a feature of the kind image"),
        (as_kind("vector", ["1 2", "1 secret", "", "3 4"]), "some item is no number"),
        (as_kind(None, [[1.0], [1.0, 2.0], [1.0], [1.0]]), "must all have the same length"),
        (as_kind("number", pa.array([[1]] * 4)), "cannot be a feature of the kind number"),
    ],
)
async def test_cells_that_are_not_of_their_kind_are_refused(tmp_path, paper, words):
    with pytest.raises(InputError, match=words) as caught:
        await Whole(tmp_path, {"y": [0, 1, 0, 1]}, paper, holdout=0).train()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("kind", ["list", "sequence", "text", "vector", "image"])
@at_both_levels
async def test_a_column_with_no_value_does_no_harm(tmp_path, kind, protection):
    labels = np.arange(200) % 2
    job = Whole(
        tmp_path,
        {"y": labels},
        as_kind(kind, pa.nulls(200, pa.string())) | {"z": labels},
        model="din",
        protection=protection,
    )
    assert await job.auc() == 1
    assert len(await job.scores()) == 200
