import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from ninefold.errors import InputError
from tests.jobs.online.jobs import Job, tables

pytestmark = pytest.mark.slow

SHOP, PAPER = tables(600, 60)


def png(shade):
    Image.new("L", (6, 6), int(shade)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize(
    "shop",
    [
        pytest.param({name: SHOP[name] for name in ("id", "at", "y")}, id="only a label"),
        pytest.param(
            {name: values[np.argsort(SHOP["y"])[[0, -1]]] for name, values in SHOP.items()} | {"id": PAPER["id"][:2]},
            id="two rows",
        ),
        pytest.param(SHOP | {"id": np.append(PAPER["id"][:1], ["stranger"] * 599)}, id="one match"),
        pytest.param(SHOP | {"at": pa.array(SHOP["at"], mask=SHOP["at"] % 3 == 0)}, id="missing times"),
        pytest.param(SHOP | {"w": SHOP["at"] % 3 * 1e9, "options": {"weight": "w"}}, id="weights"),
        pytest.param(SHOP | {"price": SHOP["price"] * 1e300, "empty": pa.nulls(600, pa.string())}, id="odd columns"),
        pytest.param(
            SHOP | {"photo": [png(200 * y) for y in SHOP["y"]], "place": [[one, -one] for one in SHOP["price"]]},
            id="images and vectors",
        ),
    ],
)
async def test_every_row_gets_a_score(tmp_path, shop, model):
    job = Job(tmp_path, shop, PAPER, model=model, protection=None)
    await job.learn()
    scores = job.scores["score"].to_numpy()
    assert len(scores) == len(shop["id"])
    assert ((scores > 0) & (scores < 1)).all()


async def test_one_huge_label_does_not_end_a_regression(tmp_path, monkeypatch):
    monkeypatch.setattr("ninefold.jobs.online.events.replay._FIRST_EVENTS", 100)
    shop = SHOP | {"y": np.where(SHOP["at"] == 200, 1e29, SHOP["price"])}
    job = Job(tmp_path, shop, task="regression")
    await job.learn()
    assert np.abs(job.scores["score"].to_numpy()[SHOP["at"] > 400]).max() < 3


async def test_a_file_of_labels_alone_is_named(tmp_path):
    shop = SHOP | {"price": pa.nulls(600, pa.float64()), "page": pa.nulls(600, pa.string()), "key": SHOP["at"]}
    with pytest.raises(InputError, match="only labels"):
        await Job(tmp_path, shop | {"options": {"event": "key"}}).learn()
