import re

import pytest

from ninefold.errors import InputError
from ninefold.jobs.job import JobFile
from ninefold.spec.section import read_toml
from ninefold.spec.table import TableOptions

PARTIES = {"shop": {"data": "customers", "id": "secret_id", "label": "secret_label"}, "paper": {"data": "readers"}}


def parse(**keys):
    return JobFile.parse({"name": "offer", "parties": PARTIES} | keys, "job.toml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trian": {}}, "job.toml: unknown key `trian`. Did you mean `train`?"),
        ({"train": {"Batch-Size": 8}}, "in `train`, unknown key `Batch-Size`. Did you mean `batch_size`?"),
        ({"match": {"zzz": 1}}, "The keys are: protocol, count_only"),
        ({"match": {}, "parties": {"a": {"data": "x", "lable": "y"}}}, "in `parties.a`, unknown key `lable`"),
        ({"match": {}, "parties": {"a": {}}}, "`parties.a.data` is missing"),
        ({"train": {"epochs": "3"}}, "in `train.epochs`, this should be a valid integer"),
        ({"train": {"epochs": True}}, "in `train.epochs`, this should be a valid integer"),
        ({"train": {"holdout": 1}}, "less than 1"),
        ({"train": {"learning_rate": float("nan")}}, "finite"),
        ({"train": {"protection": "strong"}}, "this should be 'plain', 'dp' or 'encrypted', not 'strong'"),
        ({"train": {"protection": "noise"}}, 'Use "encrypted"'),
        ({"online": {"protection": "noise"}}, 'Use "encrypted"'),
        ({"policy": {"protection": "noise"}}, 'Use "encrypted"'),
        ({"train": {"protection": "dp", "task": "regression"}}, 'These levels can: "plain", "encrypted".'),
        ({"train": True}, "in `train`, this should be a table"),
        ({"policy": {}, "train": {}}, "takes the place of"),
        ({"train": {"task": "policy"}}, "a policy is learned by"),
        ({"policy": {"explore": 1.5}}, "in `policy.explore`"),
        ({"graph": {}}, "a graph stays inside its party"),
        ({"graph": {"model": "gcn", "q": 2}}, "`q` is not for the model"),
        ({}, "no step"),
        ({"predict": {}}, "needs [train], or the name of a stored `model`"),
        ({"train": {}, "predict": {"model": "old"}}, "Remove `model`"),
        ({"train": {}, "predict": {"data": {"bank": "x"}}}, "names bank"),
        ({"match": {}, "parties": {"a": {"data": "x"}}}, "needs two parties"),
        ({"train": {}, "parties": {"../a": {"data": "x"}}}, "a party's name"),
        ({"train": {}, "name": "a\x1b[2Jb"}, "printable"),
        ({"train": {}, "parties": {"a": {"data": "x", "features": [], "ignore": []}}}, "not both"),
    ],
)
def test_a_mistake_is_named_with_its_place(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(**keys)


def test_terms_hold_no_column_name_and_have_defaults_filled_in():
    terms = parse(train={}).terms()
    assert b"secret" not in terms.canonical()
    assert terms.digest() == parse(match={"protocol": "auto"}, train={"holdout": 0.2}).terms().digest()
    assert terms.digest() != parse(train={"holdout": 0.3}).terms().digest()
    assert terms.digest() != parse(train={}, parties=dict(reversed(PARTIES.items()))).terms().digest()


@pytest.mark.parametrize(
    ("keys", "plan"),
    [
        ({"match": {}}, ["match"]),
        ({"train": {}, "predict": {"data": {"shop": "customers"}}}, ["match", "train", "predict"]),
        ({"train": {}, "predict": {"data": {"shop": "new"}}}, ["match", "match_to_score", "train", "predict"]),
        ({"predict": {"model": "old", "data": {"shop": "new"}}}, ["match", "predict"]),
    ],
)
def test_the_sections_present_decide_the_stages(keys, plan):
    assert [stage.name for stage in parse(**keys).terms().plan] == plan


def test_a_job_file_may_have_a_bom_and_crlf(tmp_path):
    (tmp_path / "job.toml").write_bytes(b'\xef\xbb\xbfname = "offer"\r\n[train]\r\n')
    assert read_toml(tmp_path / "job.toml") == {"name": "offer", "train": {}}


def test_broken_toml_is_reported_with_its_line(tmp_path):
    (tmp_path / "job.toml").write_text('name = "offer"\n[train\n')
    with pytest.raises(InputError, match="line 2"):
        read_toml(tmp_path / "job.toml")


def test_a_job_overrides_the_registration_key_by_key():
    registered = TableOptions(id="id", label="y", positive="won", ignore=["a"])
    assert TableOptions(features=["a"]).over(registered).given() == {
        "id": "id",
        "label": "y",
        "positive": "won",
        "features": ["a"],
    }
    assert TableOptions(label="z").over(registered).given() == {"id": "id", "label": "z", "ignore": ["a", "y"]}
