"""What this party knows of a job beyond its terms, for the person who approves it."""

from ninefold.errors import InputError
from ninefold.party.budgets import Spending, spending_of
from ninefold.party.party import Party
from ninefold.plurals import counted
from ninefold_coordinator.consent import admission
from ninefold_coordinator.job import Job


async def notes(party: Party, job: Job) -> dict[str, list[str]]:
    """Sentences by subject, as `jobs.approval.in_words` gives them. They follow the budgets, and so can change."""
    found = {"reads": _further_tables(job)}
    if job.needs_approval:
        found |= {"unusual": await _unusual(party, job), "so far": await _so_far(party, job)}
    return {subject: sentences for subject, sentences in found.items() if sentences}


def _further_tables(job: Job) -> list[str]:
    terms = job.terms
    named = {terms.data(job.party), terms.data(job.party, to_score=True)}
    named.update(terms.members[terms.parties.index(job.party)].also_reads or ())
    return [f'at {job.party}, the job also reads "{name}"' for name in job.tables if name not in named]


async def _unusual(party: Party, job: Job) -> list[str]:
    try:
        found = await admission.concerns(party, job)
    except InputError as error:
        return [f"the job would now fail here: {error}"]
    return list(dict.fromkeys([*(job.referred.split("; ") if job.referred else []), *found]))


async def _so_far(party: Party, job: Job) -> list[str]:
    lines = []
    for name in job.tables:
        for peer in job.peers:
            spent = spending_of(await party.spent.get(f"{peer}/{name}"), await party.tried.get(f"{peer}/{name}"))
            if parts := _parts(spent):
                lines.append(f'of "{name}", {peer} has had {"; ".join(parts)}')
    return lines


def _parts(spent: Spending) -> list[str]:
    parts = [
        (spent.fits, f"{counted(spent.scores_per_person, 'number')} a person, from {counted(spent.fits, 'fit')}"),
        (spent.epsilon, f"an epsilon of {spent.epsilon:g}"),
        (spent.ids_tried, f"{counted(spent.ids_tried, 'ID')} tried"),
        (spent.predictions_per_day, f"{counted(spent.predictions_per_day, 'prediction')} today"),
    ]
    return [text for amount, text in parts if amount]
