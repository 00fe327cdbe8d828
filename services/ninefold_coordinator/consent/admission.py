"""Decides what a job may touch. Mutual TLS says who a peer is; only a registration says what it may ask for."""

import datetime

from ninefold.errors import InputError
from ninefold.jobs.kind import ModelUse, Run
from ninefold.models.registry import Version
from ninefold.party.party import Party
from ninefold.party.records import DataSet, Share
from ninefold.spec.stream import deciding_model, is_stream
from ninefold.spec.table import Source, TableOptions, is_location
from ninefold.spec.training import Training
from ninefold.stage.outcome import ModelHalf
from ninefold.stage.plan import Stage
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
    if terms.refusal:
        raise InputError(f"The job cannot run: {terms.refusal}.", public=terms.refusal)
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
    if job.leads and (use := terms.model_use):
        await _choose_version(Models(party), job, use)


async def _choose_version(models: Models, job: Job, use: ModelUse) -> None:
    terms = job.terms
    if use.purpose == "score":
        version: Version | None = await models.promoted(use.name)
    else:
        version = await (models.latest if use.version == "latest" else models.in_use)(use.name)
    if version is None:
        return
    others = " and ".join(version.parties) if version.parties != terms.parties else None
    if use.purpose == "score":
        if others and terms.partners:
            raise InputError(
                f'Version {version.version} of "{use.name}" was trained by {others}. '
                "A job that predicts with it must have the same parties, or its lead alone."
            )
        job.own.model_version, job.hides_version = version.version, version.partners_key != version.key
    elif others and use.purpose == "start from":
        raise InputError(
            f'The last version of "{use.name}" was trained by {others}. A warm start needs the same parties.'
        )
    job.own.model_job = version.key
    await models.pin(job, version.key)


async def stored_model(party: Party, job: Job) -> ModelHalf | None:
    """This party's half of the version that the lead chose. Raises InputError if it is needed and not here."""
    if (use := job.terms.model_use) is None or not job.own.model_job:
        return None
    if use.purpose != "compare":
        return await Models(party).half(job.terms.lead, use.name, job.own.model_job)
    version = await Models(party).version(job.terms.lead, use.name, job.own.model_job)
    if version is None or version.parties not in (job.terms.parties, [job.terms.lead]):
        return None
    data_set = await _data_set(party, job, job.terms.data(party.name))
    shares = (data_set.shared_with.get(peer, Share()) for peer in job.peers if peer in version.parties)
    forbidden = any(share.rules.breach_by_predicting(_today(), version.half.settings) for share in shares)
    return None if forbidden else version.half


async def still_given(party: Party, job: Job) -> None:
    """Raises InputError once the data set or its rules no longer allow a stage that never ends."""
    await _keep_rules(party, job, job.plan[job.own.stage], None, starting=False)


async def source(party: Party, job: Job, stage: Stage, model: ModelHalf | None = None) -> Source:
    """The stage's data set. Consent is checked for each stage, so that a withdrawal or a new rule takes effect."""
    name = job.terms.data(party.name, to_score=stage.to_score)
    data_set = await _data_set(party, job, name)
    await _keep_rules(party, job, stage, _predicts_with(job, stage, model), starting=True)
    return await _with_named_tables(party, job, name, data_set)


def _predicts_with(job: Job, stage: Stage, stored: ModelHalf | None) -> Training | None:
    """How the finished model was trained that rules must judge at this stage, beside the terms.

    A stored model is judged at every stage of a job that scores with it. A job's own model may differ from what its
    terms now mean, if an earlier release trained it.
    """
    use = job.terms.model_use
    model = stored if use and use.purpose == "score" else job.trained and job.trained.model
    # A model that does not say how it was trained is taken for the least protected and the widest.
    return (model.settings or Training(bottom=[4096])) if model else None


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

    inputs = job.terms.inputs(party.name).values()
    keys = sorted({key for one in inputs for key in one.named_tables})
    named = {key: await find(key, table) for key in keys if (table := getattr(options, key))}
    joined = {column: await find("join", table) for column, table in (options.join or {}).items()}
    if joined and any(one.stream for one in inputs):
        raise InputError("A stream's events are joined with no table. Remove `join`, and send those values with them.")
    return Source(name=name, path=data_set.path, options=options, joined=joined, **named)


async def _keep_rules(party: Party, job: Job, stage: Stage, model: Training | None, *, starting: bool) -> None:
    """The rules bind a job whoever submitted it. A stage that is starting is charged to the budgets."""
    name = job.terms.data(party.name, to_score=stage.to_score or stage.predicts)
    data_set, today = await _data_set(party, job, name), _today()
    charges = job.terms.charges(stage, Run(job.id, job.terms, job.options.over(data_set.options), job.earlier))
    for peer in job.peers:
        rules = data_set.shared_with.get(peer, Share()).rules
        budgets = Budgets(party, peer, name, rules)
        breach = rules.breach(job.terms, today, model) or await budgets.spend(job, charges, today, commit=starting)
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
    streams = is_stream(data_set.path)
    kind, inputs = next((one for one in job.terms.inputs(job.party).items() if one[1].may_stream), ("", None))
    if streams and inputs is None:
        fault, advice = "is a stream, which only the lead of an [online] job can read", "Register a table for this job"
    elif streams and inputs and not inputs.stream:
        fault, advice = "is a stream, and the terms do not say so", f"Set `stream = true` under [{kind}]"
    elif not streams and inputs and inputs.stream:
        fault, advice = "is a table, and the terms say that it is a stream", f"Remove `stream` from [{kind}]"
    else:
        return
    raise InputError(f'The data set "{name}" {fault}. {advice}.', public=f'its data set "{name}" {fault}')


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()
