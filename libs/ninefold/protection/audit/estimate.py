"""The task `estimate`: a partner attacks a sample of its own table, while a job waits for approval.

It sends nothing, logs nothing, and stores no file. Its result suits every job that reads the table.
"""

import numpy as np
import torch

from ninefold.errors import InputError
from ninefold.nn.encoder import Encoder, Records
from ninefold.plurals import counted
from ninefold.profile.excerpt import Excerpt, read_excerpt
from ninefold.protection.audit import exposure
from ninefold.protection.audit.forecast import SECTION, Forecast
from ninefold.protection.audit.recheck import fingerprint
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.forgetting import forgotten

MOST_COLUMNS = 256
_WIDTHS = [*range(1, 17), 20, 24, 32, 48, 64, 128, 256]
_FEW_WIDTHS = [1, 2, 4, 8, 16, 64, 256]
_WIDE_RECORD_BYTES = 512
"""A table with larger records is attacked at few widths, since each takes longer."""


async def estimate(context: StageContext) -> Outcome:
    torch.set_num_threads(1)
    source, found = context.source, fingerprint(context)
    excerpt = read_excerpt(source, forgotten(context.storage, source.name), MOST_COLUMNS)
    if excerpt.rows < exposure.FEWEST_ROWS:
        raise InputError(f"It has only {counted(excerpt.rows, 'row')} to match, too few for an estimate.")
    context.progress(0.5)
    encoder, records = _encoded(excerpt)
    widths = _FEW_WIDTHS if records.itemsize > _WIDE_RECORD_BYTES else _WIDTHS
    if not (by_width := exposure.by_widths(encoder, records, widths)):
        raise InputError("It has no feature that varies.")
    defaults = [Training(task=task, protection="encrypted") for task in ("binary", "multiclass")]
    forecast = Forecast(
        fingerprint=found,
        rows=len(records),
        left_out=excerpt.left_out,
        widths=list(by_width),
        shares={name: [shares[name] for shares in by_width.values()] for name in by_width[1]},
        default_widths={
            most: exposure.safe_width(encoder, records, most, one_will_do=one.has_one_output)
            for one in defaults
            if (most := one.most_numbers)
        },
    )
    return Outcome(report={SECTION: forecast.model_dump(mode="json")})


def _encoded(excerpt: Excerpt) -> tuple[Encoder, Records]:
    features, rows = excerpt.features, excerpt.rows
    people, attacked = np.arange(rows, dtype=np.uint64), min(rows, exposure.SAMPLE_ROWS)
    encoder = Encoder.fit(excerpt.kinds, lambda name: iter([(features[name], people)]), rows, rows, attends=False)
    return encoder, encoder.encode(lambda name: features[name][:attacked], attacked)
