import numpy as np
import pytest

from ninefold.errors import ProtocolError
from ninefold.jobs.approval import in_words
from ninefold.jobs.job import JobFile
from ninefold.protection.dp.labels import Response
from ninefold.v1.learn_pb2 import Activations, Masks
from ninefold.v1.online_pb2 import OnlinePlan, Order, VersionStored
from tests.jobs.online.jobs import SMALL, Job, tables
from tests.jobs.train.jobs import kind_of, messages
from tests.support.steps import Wires

pytestmark = pytest.mark.slow

SHOP, PAPER = tables()
FEW, FEW_PEOPLE = tables(200, 40)


@pytest.mark.parametrize(("model", "batch_size"), [("linear", 2), ("mlp", 64)])
async def test_the_audit_finds_the_labels_under_plain_even_in_the_smallest_batches(tmp_path, model, batch_size):
    shop = SHOP | {"y": SHOP["y"] * (SHOP["price"] > 0.5)}
    leak = (await Job(tmp_path, shop, PAPER, model=model, batch_size=batch_size).learn())["train"]["leak"]
    assert max(leak["norm"], leak["direction"]) > 0.9


async def test_under_plain_a_partners_secret_keys_its_first_weights_and_all_that_it_sends_is_counted(tmp_path):
    first = []
    for number, secret in enumerate(["one", "one", "other"]):
        job = Job(tmp_path / str(number), FEW, FEW_PEOPLE)
        job.secret = secret
        await job.learn()
        first.append(messages(job.wires, Activations)[0].values)
    assert first[0] == first[1] != first[2]

    job = Job(tmp_path / "many", SHOP, PAPER)
    lead, partner = (await job.learn())["train"], job.outcomes["paper"]["online"].report["train"]
    assert lead["scores_per_person"] == partner["scores_per_person"] == SMALL["bottom"][-1]
    assert partner["recoverable"]["income"] > 0.9


async def test_under_dp_a_partner_sees_only_what_the_answers_decide(tmp_path, monkeypatch):
    monkeypatch.setattr(Response, "answer", lambda self, labels, names, turns: (names % 2).astype(np.float32))
    seen = []
    for number, labels in enumerate([SHOP["y"], np.random.default_rng(1).permutation(SHOP["y"])]):
        job = Job(tmp_path / str(number), SHOP | {"y": labels}, PAPER, protection="dp", publish_every="0s")
        report = await job.learn()
        seen.append((job.wires.transcript, report["online"]["verdict"], job.hashes["paper"]))
    assert seen[0] == seen[1]


async def test_under_dp_each_event_keeps_its_answer_from_job_to_job(tmp_path, monkeypatch):
    answer, drawn = Response.answer, []

    def watched(self, labels, names, turns):
        drawn.append(np.stack([names % 2**20, labels, answers := answer(self, labels, names, turns)], axis=1))
        return answers

    monkeypatch.setattr(Response, "answer", watched)
    shop = SHOP | {"at": SHOP["at"] // 1000}
    for seed in 0, 1:
        await Job(tmp_path, shop, model="linear", protection="dp", epsilon=1.0, seed=seed).learn()
        (tmp_path / "shop").rename(tmp_path / f"shop {seed}")
    first, second = drawn
    assert (first == second).all()
    assert len(set(first[:, 0])) > 2980
    assert (first[:, 1] != first[:, 2]).mean() == pytest.approx(1 / (1 + np.e), abs=0.03)


async def test_under_encrypted_no_activation_or_gradient_crosses(tmp_path):
    shop, paper = tables(1000, 100)
    job = Job(tmp_path, shop, paper, model="linear", protection="encrypted")
    report = (await job.learn())["train"]
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.08
    assert "Activations" not in {kind_of(payload) for _, _, payload in job.wires.transcript}
    assert {order.WhichOneof("what") for order in messages(job.wires, Order)} == {
        "plan",
        "fit",
        "score",
        "rows",
        "checkpoint",
        "publish",
        "end",
    }


class Changing(Wires):
    """Replaces the first message that is of the new one's kind, or that has this field."""

    def __init__(self, field, new):
        super().__init__()
        self.field, self.new = field, new

    async def carry(self, sender, receiver, payload):
        if self.new and kind_of(payload) == type(self.new).__name__:
            tag, old = payload[: 1 + payload[0]], type(self.new).FromString(payload[1 + payload[0] :])
            if self.field is None or old.HasField(self.field):
                payload, self.new = tag + self.new.SerializeToString(), None
        await super().carry(sender, receiver, payload)


def places(*numbers):
    return Order(rows=np.array(numbers, "<i8").tobytes())


@pytest.mark.parametrize(
    ("field", "new", "message"),
    [
        ("plan", places(0), "does not have at this point"),
        ("plan", Order(plan=OnlinePlan(batch_size=60_000, learning_rate=0.1, outputs=1)), "may not choose"),
        ("plan", Order(plan=OnlinePlan(batch_size=8, learning_rate=float("nan"), outputs=1)), "may not choose"),
        ("plan", Order(plan=OnlinePlan(batch_size=8, learning_rate=0.1, outputs=50)), "more outputs"),
        ("rows", places(0, -1), "not among the matched"),
        ("rows", places(0, 200), "not among the matched"),
        ("rows", places(*[0] * 500), "a size that"),
        ("rows", Order(rows=b"123456789"), "a size that"),
        ("rows", Order(gradients=b"12"), "does not have at this point"),
        ("rows", Order(match=True), "does not have at this point"),
        ("gradients", places(0), "does not have at this point"),
        ("gradients", Order(gradients=b"12"), "bytes for a matrix"),
        ("checkpoint", Order(checkpoint=7), "does not have at this point"),
        ("publish", Order(publish=0), "does not have at this point"),
        (None, Activations(step=3), "paper sent step 3"),
        (None, VersionStored(version=3), "paper sent version 3"),
    ],
)
async def test_a_message_that_breaks_the_protocol_ends_the_job(tmp_path, field, new, message):
    with pytest.raises(ProtocolError, match=message):
        await Job(tmp_path, FEW, FEW_PEOPLE, model="linear").learn(Changing(field, new))


@pytest.mark.parametrize(
    ("field", "new", "message"),
    [
        ("fit", places(0), "does not have at this point"),
        ("fit", Order(score=True), "does not have at this point"),
        ("fit", Order(fit=places(0, 200).rows), "not among the matched"),
        ("score", Order(fit=places(0).rows), "does not have at this point"),
        ("rows", Order(score=True), "does not have at this point"),
        ("rows", Order(gradients=b"12"), "does not have at this point"),
        ("rows", places(-1), "not among the matched"),
        (None, Masks(values=b"12345678", withheld=b"\0"), "other rows"),
    ],
)
async def test_a_message_that_breaks_the_protocol_of_one_pass_ends_the_job(tmp_path, field, new, message):
    with pytest.raises(ProtocolError, match=message):
        await Job(tmp_path, FEW, FEW_PEOPLE, model="linear", protection=None).learn(Changing(field, new))


def test_the_terms_say_what_a_partner_learns():
    def words(**online):
        job = {"name": "offer", "parties": {party: {"data": "rows"} for party in ("shop", "paper")}, "online": online}
        return " ".join(in_words(JobFile.parse(job, "job.toml").terms(), "paper")["online"])

    assert "which of its people have events" in words()
    assert "shows that label" in words(protection="plain")
    assert "shows that label" not in words()
    assert "until it is cancelled" in words(stream=True)
