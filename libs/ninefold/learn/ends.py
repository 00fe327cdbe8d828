"""Chooses the ends of the cut layer that a network's protection needs. Only `encrypted` loads its extra."""

from ninefold.learn.cut import ClearEnd, LeadEnd, PartnerEnd
from ninefold.spec.job import Train
from ninefold.work.extras import require_extras
from ninefold.work.step import Step


def at_lead(step: Step, settings: Train) -> list[LeadEnd]:
    if settings.protection != "encrypted" or not step.partners:
        return [LeadEnd(step, partner) for partner in step.partners]
    require_extras(settings)
    from ninefold.learn.encrypted.ends import EncryptedLeadEnd

    return [EncryptedLeadEnd(step, partner) for partner in step.partners]


def at_partner(step: Step, settings: Train) -> PartnerEnd:
    if settings.protection != "encrypted":
        return ClearEnd(step)
    require_extras(settings)
    from ninefold.learn.encrypted.ends import EncryptedPartnerEnd

    return EncryptedPartnerEnd(step)
