"""What the lead does when its labels no longer suit the version that it should start from."""

from ninefold.errors import InputError
from ninefold.spec.training import Training

OTHER_CLASSES = "the last version has other classes"


def start_afresh(cause: str, settings: Training) -> str:
    """Raises InputError, except in one pass, where failing would tell partners of the labels. There it warns."""
    if not settings.level.one_pass:
        raise InputError(f"Cannot start warm: {cause}. Remove `warm_start`.")
    return f"The lead's networks did not start warm: {cause}. To fit the partners' layers anew, remove `warm_start`."
