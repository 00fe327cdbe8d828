"""Decides what a job may touch. Mutual TLS says who a peer is; only a registration says what it may ask for."""

import datetime

from ninefold.errors import InputError
from ninefold.jobs.job import Train
from ninefold.jobs.plan import Stage
from ninefold.models.registry import Version
from ninefold.party.party import Party
from ninefold.party.records import DataSet, Share
from ninefold.protection.levels import NOISE_IS_GONE
from ninefold.spec.stream import deciding_model, is_stream
from ninefold.spec.table import Source, TableOptions, is_location
from ninefold.stage.outcome import ModelHalf
from ninefold_coordinator.consent.budgets import Budgets
from ninefold_coordinator.job import Job
from ninefold_coordinator.models import Models
from ninefold_coordinator.scheduling.requests import require_possible


async def admit(party: Party, job: Job) -> None:
    """Checks a new job, gives this party's approval where that needs no person, and pins a stored model's version."""
    terms = job.terms
    for other in job.peers:
        if await party.partners.get(other) is None:
            raise InputError(
                f"{other} is not a partner of {party.name}. Add its card with `ninefold partner add`.",
                public=f"{other} is not its partner",
            )
    if terms.names_noise:
        raise InputError(f"The job cannot run: {NOISE_IS_GONE}.", public=NOISE_IS_GONE)
    names = {terms.data(party.name, to_score=stage.to_score) for stage in job.plan}
    data_sets = [await _data_set(party, job, name) for name in sorted(names)]
    for stage in job.plan:
        await _keep_rules(party, job, stage, None, starting=False)
    for name, data_set in zip(sorted(names), data_sets, strict=True):
        await _with_named_tables(party, job, name, data_set)
    require_possible(job, party.settings)
    if job.submitter == party.name:
        job.own.approved, job.approved_by = True, "submitting"
    elif job.leads and len(terms.partners) > 1:
        # The other partners' rules trust the lead. No rule of the lead's may pass that trust on to the submitter.
        job.lines.append("A partner has named further partners, which a person at the lead must approve.")
    elif all(data_set.shared_with[job.submitter].auto_approve for data_set in data_sets):
        job.own.approved, job.approved_by = True, "a standing rule"
        job.lines.append(f"Approved by a standing rule, on the terms {terms.digest()}.")
    if job.leads and terms.predict and terms.predict.model:
        version = await Models(party).promoted(terms.predict.model)
        if terms.partners and version.parties != terms.parties:
            raise InputError(
                f'Version {version.version} of "{terms.predict.model}" was trained by {" and ".join(version.parties)}. '
                "A job that predicts with it must have the same parties, or its lead alone."
            )
        job.own.model_version, job.own.model_job = version.version, version.key
        job.hides_version = version.partners_key != version.key
    warm = terms.learning and terms.learning.warm_start
    if job.leads and terms.policy and (current := await Models(party).in_use(terms.name)):
        if warm and current.parties != terms.parties:
            raise _other_parties(terms.name, current)
        job.own.model_job = current.key
    elif job.leads and warm and (last := await Models(party).latest(terms.name)):
        if last.parties != terms.parties:
            raise _other_parties(terms.name, last)
        job.own.model_job = last.key
    if job.leads and job.own.model_job:
        await Models(party).pin(job, job.own.model_job)


def _other_parties(name: str, last: Version) -> InputError:
    parties = " and ".join(last.parties)
    return InputError(f'The last version of "{name}" was trained by {parties}. A warm start needs the same parties.')


async def rival(party: Party, job: Job) -> ModelHalf | None:
    """This party's half of the policy in use, if the job may run it to compare the two."""
    version = await Models(party).version(job.terms.lead, job.terms.name, job.own.model_job)
    if version is None or version.parties not in (job.terms.parties, [job.terms.lead]):
        return None
    data_set, today = (
        await _data_set(party, job, job.terms.data(party.name)),
        datetime.datetime.now(datetime.UTC).date(),
    )
    shares = (data_set.shared_with.get(peer, Share()) for peer in job.peers if peer in version.parties)
    return (
        None if any(one.rules.breach_by({"predict"}, today, version.half.settings) for one in shares) else version.half
    )


async def still_given(party: Party, job: Job) -> None:
    """For a stream, whose one stage never ends. Raises InputError once its data set or its rules no longer allow it."""
    await _keep_rules(party, job, job.plan[job.own.stage], None, starting=False)


async def source(party: Party, job: Job, stage: Stage, model: ModelHalf | None = None) -> Source:
    """Asked again for each stage, so that a data set that is withdrawn, or whose rules change, is used no further."""
    name = job.terms.data(party.name, to_score=stage.to_score)
    data_set = await _data_set(party, job, name)
    await _keep_rules(party, job, stage, _predicts_with(job, stage, model), starting=True)
    return await _with_named_tables(party, job, name, data_set)


def _predicts_with(job: Job, stage: Stage, stored: ModelHalf | None) -> Train | None:
    """How the model was trained that the stage prepares for or predicts with. None leaves that to the terms.

    A job's own model may differ from what its terms now mean, if an earlier release trained it.
    """
    model = stored
    if job.terms.learning:
        trained = job.earlier.get("train")
        model = trained.model if trained and stage.name == "predict" else None
    # A model that does not say how it was trained is taken for the least protected and the widest.
    return (model.settings or Train(bottom=[4096])) if model else None


async def _with_named_tables(party: Party, job: Job, name: str, data_set: DataSet) -> Source:
    """A registration may give the path of its edges, its actions or a table to join. A job names only data sets."""
    options, registered = job.options.over(data_set.options), data_set.options

    async def find(key: str, named: str) -> Source:
        if (other := await party.data_sets.get(named)) and not is_stream(other.path) and not deciding_model(other.path):
            return Source(name=named, path=other.path, options=other.options)
        if named in (registered.edges, registered.actions, *(registered.join or {}).values()) and is_location(named):
            return Source(name=named, path=named, options=TableOptions())
        raise InputError(
            f'`{key}` names "{named}", which is no table of {party.name}. Register it with `ninefold data add`.'
        )

    edges = await find("edges", options.edges) if job.terms.graph and options.edges else None
    actions = await find("actions", options.actions) if job.terms.policy and job.leads and options.actions else None
    joined = {column: await find("join", named) for column, named in (options.join or {}).items()}
    if joined and job.terms.online and job.terms.online.stream and job.leads:
        raise InputError("A stream's events are joined with no table. Remove `join`, and send those values with them.")
    return Source(name=name, path=data_set.path, options=options, edges=edges, actions=actions, joined=joined)


async def _keep_rules(party: Party, job: Job, stage: Stage, model: Train | None, *, starting: bool) -> None:
    """Whoever submitted the job. A stage that is starting is charged to the budgets."""
    name = job.terms.data(party.name, to_score=stage.to_score or stage.name == "predict")
    data_set, today = await _data_set(party, job, name), datetime.datetime.now(datetime.UTC).date()
    for peer in job.peers:
        rules = data_set.shared_with.get(peer, Share()).rules
        breach, budgets = rules.breach(job.terms, today, model), Budgets(party, peer, name, rules)
        if not breach and stage.name in ("train", "online"):
            breach = await budgets.train(job, job.options.over(data_set.options), charge=starting)
        if not breach and stage.name == "predict" and starting:
            report = job.report()
            breach = await budgets.predict(job, report.get("predict", report)["match"]["matched"], today.isoformat())
        if breach:
            raise InputError(
                f'The rules under which "{name}" is shared with {peer} {breach}. Change the job, or register the data '
                "set with another --rule.",
                public=f'its rules for "{name}" {breach}',
            )


async def _data_set(party: Party, job: Job, name: str) -> DataSet:
    data_set = await party.data_sets.get(name)
    # The same words either way, so that a partner cannot find out which names exist.
    public = f'no data set named "{name}" is shared with {job.submitter}'
    if data_set is None:
        raise InputError(f'{party.name} has no data set "{name}". Register it with `ninefold data add`.', public=public)
    if job.submitter != party.name and job.submitter not in data_set.shared_with:
        raise InputError(
            f'The data set "{name}" is not shared with {job.submitter}. To allow it, register it again with '
            f"--share-with {job.submitter}.",
            public=public,
        )
    _check_stream(job, name, data_set)
    return data_set


def _check_stream(job: Job, name: str, data_set: DataSet) -> None:
    online, streams = job.terms.online, is_stream(data_set.path)
    if streams and not (online and job.leads):
        fault, advice = "is a stream, which only the lead of an [online] job can read", "Register a table for this job"
    elif online and job.leads and streams and not online.stream:
        fault, advice = "is a stream, and the terms do not say so", "Set `stream = true` under [online]"
    elif online and job.leads and online.stream and not streams:
        fault, advice = "is a table, and the terms say that it is a stream", "Remove `stream` from [online]"
    else:
        return
    raise InputError(f'The data set "{name}" {fault}. {advice}.', public=f'its data set "{name}" {fault}')
