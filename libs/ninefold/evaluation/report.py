"""Begins the report's section `train`, for every kind of training and for both roles."""

from ninefold.report.train_section import TrainSection


def train_section(
    *, rows: int, passes: int, seconds: float, batch_size: int | None, protection: str | None, epsilon: float | None
) -> TrainSection:
    """States what every training has. It went `passes` times over the rows. The caller assigns the other fields."""
    section = TrainSection(
        rows=rows,
        rows_per_second=round(rows * passes / seconds, 1) if seconds else 0,
        seconds=round(seconds, 3),
        batch_size=batch_size,
    )
    if protection is not None:
        section.protection = protection
    if epsilon is not None:
        section.epsilon = epsilon
    return section
