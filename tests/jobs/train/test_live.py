"""A model's halves score single rows as batch prediction does."""

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError, ProtocolError
from ninefold.jobs.live import LeadHalf, PartnerHalf
from ninefold.jobs.predictors import predictor_of
from ninefold.models import lookup
from ninefold.models.file import Model
from ninefold.models.lookup import Lookup
from ninefold.models.request_rows import RequestOptions
from ninefold.psi import lookup as psi
from ninefold.psi import ristretto
from ninefold.stage.channel import Peer
from ninefold.tables import directory, snapshot
from ninefold.tasks import together
from tests.jobs.train.jobs import kind_of
from tests.jobs.train.test_devices import JOBS, PAPER
from tests.jobs.train.whole import Whole
from tests.support.steps import Wires

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
SHOP = {
    "amount": RNG.normal(size=300).round(2),
    "town": RNG.choice(["a", "b", "7"], 300),
    "day": [f"2026-03-{1 + number % 28:02}" for number in range(300)],
    "member": RNG.random(300) < 0.5,
    "tags": [["x", "y", "z"][: number % 4] for number in range(300)],
    "y": RNG.integers(2, size=300),
}
OTHERS = {"id": range(100, 400), "age": RNG.integers(90, size=300)}


class Live:
    """The halves of a job's model, as replicas load them. With `live` in the job, people are looked up by ID."""

    def __init__(self, job):
        self.asked, self.crossed, self.served = [], [], {}

        def load(party):
            half, context = job.models[party], job.context(party, job.terms.plan[-1])
            prepared = getattr(job.outcomes[party].get("predict"), "prepared", None)
            rows = self.served[party] = prepared or half.rows
            return context.secret, Model.load(context, half), [Lookup(job.storage[party], rows, leads=party == "shop")]

        _, model, tables = load("shop")
        lookups = self.served["shop"].lookups
        self.lead = LeadHalf(job.models["shop"].features, predictor_of(model), tables, lookups=lookups)
        self.partners = {party: load(party) for party in job.terms.partners}
        if not lookups:
            self.partners = {party: PartnerHalf(party, *parts) for party, parts in self.partners.items()}

    async def answer(self, rows, top=None, **options):
        batch, numbers = self.lead.read(rows, RequestOptions(top, **options)), []
        for party, questions in zip(self.lead.partners, batch.questions, strict=True):
            self.asked += questions.values()
            ask = self._look_up if self.lead.lookups else self._ask_by_index
            replies = await ask(party, list(questions.values())) if questions else []
            numbers.append(self.lead.numbers_of(party, dict(zip(questions, replies, strict=True))))
        joint = sorted(set.intersection(*map(set, numbers))) if numbers else []
        received = [np.stack([own[row] for row in joint]) for own in numbers] if joint else []
        return self.lead.answer(batch, self.lead.encode_matched(batch), joint, received)

    async def _look_up(self, party, people):
        key = ristretto.scalar_from(self.served[party].lookups.key(self.partners[party][0]))
        ids = ([psi.of_kind(at, (one or "").encode()) for at, one in enumerate(keys)] for keys in people)
        return [psi.outputs(key, own) for own in ids]

    async def _ask_by_index(self, party, addresses):
        wires, partner, asked = Wires(), self.partners[party], np.array(addresses).T
        receiver, sender = await together(
            self.lead.open(wires.channel("shop"), Peer(party)), partner.open(wires.channel(party), Peer("shop"))
        )
        assert partner.present(*asked, Peer("shop")).all()
        await sender.send(*asked)
        received = await receiver.receive(*asked)
        self.crossed += wires.transcript
        return received


def close_to(rows):
    return [pytest.approx(row, abs=1e-4) for row in rows]


async def trained(folder, shop, paper=None, **settings):
    job = Whole(folder, shop, paper, epochs=1, batch_size=32, **settings)
    await job.train()
    return Live(job), (await job.scores()).to_pylist()


@pytest.mark.parametrize("protection", ["plain", "encrypted"])
@pytest.mark.parametrize("name", JOBS)
async def test_each_task_and_model_serves_its_batch_scores(tmp_path, name, protection):
    shop, settings = JOBS[name]
    live, expected = await trained(tmp_path, shop, PAPER, protection=protection, **settings)
    served = await live.answer([{"id": person} for person in dict.fromkeys(row["id"] for row in expected)])
    if settings.get("task") == "recall":
        served = [
            {"id": row["id"], "rank": rank, **item, "joint": row["joint"]}
            for row in served
            for rank, item in enumerate(row["items"], 1)
        ]
        newcomer, known = await live.answer([{"id": "new"}, {"id": expected[0]["id"]}], top=2)
        assert (len(newcomer["items"]), newcomer["joint"], known["items"][0]["item"]) == (2, False, expected[0]["item"])
    assert served == close_to(expected)
    assert {kind_of(payload) for _, _, payload in live.crossed} == {"RowsToScore" if protection == "plain" else "Masks"}


@pytest.mark.parametrize("settings", [{"model": "linear"}, {"protection": "encrypted"}], ids=str)
async def test_only_matched_rows_are_asked_for_however_the_rows_are_divided(tmp_path, monkeypatch, settings):
    for module, name in (snapshot, "_ROWS_AT_ONCE"), (lookup, "PIECE_ROWS"), (directory, "_BLOCK_BYTES"):
        monkeypatch.setattr(module, name, 70)
    live, expected = await trained(tmp_path, SHOP, OTHERS, **settings)
    assert await live.answer([{"id": row["id"]} for row in expected]) == close_to(expected)
    assert [row["joint"] for row in await live.answer([{"id": "350"}, {"id": "0150"}, {"id": None}, {}])] == [False] * 4
    assert sorted(live.asked) == [(0, index) for index in range(200)]
    for index in (0, 200), (0, -1), (1, 0):
        with pytest.raises(ProtocolError, match="not matched"):
            live.partners["paper"].present(*np.array([index]).T, Peer("shop"))


async def test_a_row_may_bring_some_or_all_of_its_features(tmp_path):
    live, expected = await trained(tmp_path, SHOP)
    rows = pa.table(SHOP).to_pylist()
    scores = [row["score"] for row in expected]

    async def score(*some):
        return [row["score"] for row in await live.answer(list(some))]

    assert await score(*rows) == pytest.approx(scores, abs=1e-4)
    as_text = [{name: " ".join(one) if name == "tags" else str(one) for name, one in row.items()} for row in rows]
    assert await score(*as_text) == pytest.approx(scores, abs=1e-4)
    changes = {"amount": 9}, {"town": 7}, {"tags": ["z"]}, {"day": None}, {"member": not rows[1]["member"]}
    partly = await score({"id": 2}, *({"id": " 1 "} | change for change in changes))
    assert partly == pytest.approx([scores[2], *await score(*(rows[1] | change for change in changes))], abs=1e-6)
    assert partly[1] != pytest.approx(scores[1], abs=1e-6)
    for row, words in ({"amuont": 1}, 'Did you mean "amount"'), ({"day": "soon"}, "not a date"), ({"id": 1e20}, "`id`"):
        with pytest.raises(InputError, match=words):
            await score(row)


async def test_an_option_that_the_predictor_does_not_declare_is_refused(tmp_path):
    live, _ = await trained(tmp_path, SHOP)
    with pytest.raises(InputError, match="Remove it from the request"):
        await live.answer([{"id": "1"}], top=3)
    with pytest.raises(InputError, match="can decide"):
        await live.answer([{"id": "1"}], decide=True)


async def test_a_person_is_found_by_any_kind_of_id_at_their_last_row(tmp_path):
    people = [number % 100 for number in range(300)]
    ids = {"mobile": [f"(415) 555-2{n:03}" for n in people], "mail": [f"P{n}@x.org" for n in people]}
    ids |= {"shop": [f"s|{n % 7}" for n in people], "card": people}
    kinds = {"phone": "mobile", "email": "mail", "member": ["shop", "card"]}
    live, expected = await trained(tmp_path, SHOP | ids | {"options": {"id": kinds, "region": "US", "ignore": ["id"]}})
    rows = [{"id": "+1 415 555 2005"}, {"id": "p5@X.ORG"}, {"id": ["s|5", 5]}, {"mobile": "4155552005"}]
    assert [row["score"] for row in await live.answer(rows)] == pytest.approx([expected[205]["score"]] * 4, abs=1e-6)


async def test_clicks_and_conversions_are_served_by_a_version_that_kept_no_rows(tmp_path):
    labels = {
        "bought": SHOP["y"] * RNG.integers(2, size=300),
        "options": {"label": {"click": "y", "conversion": "bought"}},
    }
    job = Whole(tmp_path, SHOP | labels, epochs=1, task="ctr_cvr")
    await job.train()
    expected, live, half = (await job.scores()).to_pylist(), Live(job), job.models["shop"]
    model = Model.load(job.context("shop", job.terms.plan[-1]), half)
    live.lead = LeadHalf(half.features, predictor_of(model), [])
    rows = pa.table({name: SHOP[name] for name in half.features} | {"id": range(300)}).to_pylist()
    assert await live.answer(rows) == close_to(expected)
