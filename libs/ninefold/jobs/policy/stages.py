"""The stage `train` of a policy, composed from the parts of [train]. Importing this module loads torch."""

from ninefold.jobs.policy import comparing, trial
from ninefold.jobs.policy.evaluation import PolicyVerdict, judge
from ninefold.jobs.policy.fitting import BanditFit
from ninefold.jobs.policy.setup import PolicySetup
from ninefold.jobs.train import stages
from ninefold.jobs.train.lead import Evaluation
from ninefold.nn import epochs
from ninefold.protection.trainer import PartnerTask, Trained
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.shares import on_all_workers
from ninefold.tables.labels import MOST_CLASSES
from ninefold.tables.snapshot import SnapshotFile

_PARTNER_TASK = PartnerTask(
    most_outputs=2 * MOST_CLASSES + 100,
    most_measured=PolicySetup.most_measured,
    signal=0.02,  # A row of a log shows the reward of only one action, so columns explain little of how actions differ.
    after_training=comparing.partner,
)

train = on_all_workers


async def share(context: StageContext, rank: int) -> Outcome:
    return await stages.run(context, rank, PolicySetup, _evaluate, _PARTNER_TASK)


async def _evaluate(context: StageContext, snapshot: SnapshotFile, trained: Trained) -> Evaluation:
    """Estimates what the new policy would earn, and compares it with the others."""
    main, own = trained.main, trained.own
    assert isinstance(main, BanditFit) and isinstance(own, BanditFit)
    others, numbers = await trial.of_others(context, snapshot, main, own)
    if context.partners:
        trained.report.scores_per_person += numbers
    await epochs.renew_moments(trained.endpoints, main.kept)
    whole = await trial.completed(others, trained.endpoints, main, own)
    in_use = context.stored_model
    verdict = (
        judge(whole, own, snapshot, in_use.settings if in_use else None) if main.group.first else PolicyVerdict({})
    )
    verdict.add_metrics(trained.report)

    def finish(outcome: Outcome) -> None:
        assert outcome.model is not None
        outcome.model.actions = context.folders.model("actions")
        main.objective.catalogue.save(context.storage, outcome.model.actions)
        verdict.add_to(outcome, context)

    return Evaluation([], finish)
