import numpy as np
import pytest
import torch

from loadtests.protection import NAMES, Table
from ninefold.learn.protection.noise import STRENGTH, Marvell, solve
from ninefold.v1.learn_pb2 import Gradients
from tests.protection.attacks import attack, scores_of_attacks
from tests.trainer.jobs import Job, messages, snapshots


def divergence(noise, variances, width):
    (along, across), (other_along, other_across) = (np.add(one, own) for one, own in zip(noise, variances, strict=True))
    sideways = (width - 1) * (across / other_across + other_across / across - 2)
    return sideways + (along + 1) / other_along + (other_along + 1) / along - 2


def power(noise, shares, width):
    return sum(share * (along + (width - 1) * across) for share, (along, across) in zip(shares, noise, strict=True))


@pytest.mark.parametrize(
    ("variances", "positive", "width"), [((0.001, 0.02), 0.1, 64), ((0.3, 0.01), 0.02, 64), ((0.1, 0.5), 0.5, 1)]
)
def test_no_other_noise_of_the_same_power_makes_the_classes_much_more_alike(variances, positive, width):
    shares = np.array([1 - positive, positive])
    found = solve(np.array(variances), shares, width)
    assert power(found, shares, width) == pytest.approx(STRENGTH)
    others = np.exp(np.random.default_rng(0).normal(0, 0.2, (2, 2, 20_000))) * np.add(found, 1e-4)[..., None]
    others[:, 1] = others.min(1)
    others *= STRENGTH / power(others, shares, width)
    assert divergence(found, variances, width) <= 1.02 * divergence(others, variances, width).min()


def batch(positive, seed=0):
    random = np.random.default_rng(seed)
    return torch.from_numpy(
        np.float32(random.normal(0, 0.02, (len(positive), 8)) + np.where(positive, 1, -0.1)[:, None])
    )


def test_noise_has_no_bias_and_the_stated_power_and_covers_a_batch_of_one_class():
    positive, marvell = np.arange(20_000) % 10 == 0, Marvell(b"key", 8)
    clean = batch(positive)
    noise = (marvell.perturb(clean, positive, 0) - clean).numpy()
    assert np.square(noise).sum(1).mean() == pytest.approx(STRENGTH * 8 * 1.1**2, rel=0.05)
    assert np.abs(noise.mean(0)).max() < 0.15
    assert min(scores_of_attacks(clean.numpy(), positive)[:2]) > 0.99
    assert max(scores_of_attacks(clean.numpy() + noise, positive)) < 0.6
    for guard in marvell, Marvell(b"key", 8):
        none = np.zeros(100, np.bool_)
        assert (guard.perturb(batch(none), none, 1) - batch(none)).std() > 0.3


def test_noise_does_not_mark_a_class_in_directions_that_gradients_lack():
    random, positive = np.random.default_rng(0), np.arange(4000) % 8 == 0
    within = np.hstack([np.ones((4000, 1)), random.normal(0, 0.5, (4000, 3))]) @ random.normal(size=(4, 64))
    clean = torch.from_numpy(np.float32(within * np.where(positive, 0.8, -0.1)[:, None]))
    assert max(scores_of_attacks(Marvell(b"key", 64).perturb(clean, positive, 0).numpy(), positive)) < 0.6


def test_other_gradients_get_other_noise():
    positive = np.arange(1000) % 2 == 0
    one, two = (
        Marvell(b"key", 8).perturb(clean, positive, 0) - clean for clean in (batch(positive), batch(positive, 1))
    )
    assert abs(np.corrcoef(one[:, 0], two[:, 0])[0, 1]) < 0.1


async def test_a_resubmission_repeats_its_noise_and_another_secret_does_not(tmp_path):
    sent = []
    for name, secret in enumerate("aab"):
        job = Job(tmp_path / str(name), snapshots(100), protection="noise", epochs=2)
        job.secret = secret
        await job.train()
        sent.append(messages(job.wires, Gradients))
    assert sent[0] == sent[1]
    assert all(one.values != other.values for one, other in zip(sent[0], sent[2], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_partner_that_attacks_its_transcript_finds_what_the_audit_reports(real_data, tmp_path, name):
    table, reports = Table(real_data, name, tmp_path), {}
    for level in "plain", "noise":
        report = table.train(protection=level)
        reports[level] = report["metrics"]["auc"], (found := attack(table.last))
        assert found == pytest.approx({test: report["leak"][test] for test in found}, abs=0.03)
    (plain_auc, plain), (noisy_auc, noisy) = reports.values()
    assert min(plain["norm"], plain["direction"]) >= 0.9
    assert max(noisy["norm"], noisy["direction"], noisy["residual"]) <= 0.6 < noisy["direction_over_epochs"]
    assert noisy_auc >= plain_auc - 0.025  # for one seed; the load test holds the mean to 0.02
