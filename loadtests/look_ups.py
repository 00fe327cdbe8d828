"""What it costs two real parties to prepare live look-ups, and what their replicas hold over many versions.

    python -m loadtests.look_ups prepare [ROWS ...]
    python -m loadtests.look_ups versions [--protection LEVEL] [--no-look-ups]

`prepare` refreshes a model's look-ups from generated tables with 16 columns at each party. The lead has a tenth of the
partner's people, whom the job also scores. Processor time and memory are of all of a party's processes together.
Targets: a million rows take at most 6 processor minutes and 1 GiB a party, and ten times the rows at most twelve times
the processor time.

`versions` trains, promotes and asks 50 versions in turn. Targets: over the last 40, no replica's memory grows by more
than a twentieth, and none has more files open.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import ninefold
from ninefold_trainer.serving.partner_client import UNANSWERED_FOR
from tests.support.companies import ENDED, LIBERAL, LIVE, Partnership, rule_options
from tests.support.people import write_people
from tests.support.serving import ask, first_answer

COLUMNS, TRAINED_ROWS, MILLION = 16, 20_000, 10**6
RULES = (*LIBERAL, LIVE)


def write_everyone(trained, path, rows):
    """Draws rows like those of training, each with an ID of its own."""
    table, random = pa.csv.read_csv(trained), np.random.default_rng(0)
    with pq.ParquetWriter(path, table.schema) as writer:
        for start in range(0, rows, MILLION):
            ids = np.char.add("person-", np.arange(start, min(start + MILLION, rows)).astype(str))
            columns = [column.take(random.integers(len(table), size=len(ids))) for column in table.columns[1:]]
            writer.write_table(pa.table([ids, *columns], schema=table.schema))


def processes(company):
    (service,) = (psutil.Process(one.pid) for one in company.processes.values())
    return service, *service.children(recursive=True)


def processor_seconds(company):
    return sum(sum(one.cpu_times()[:4]) for one in processes(company))


def prepare(pair, tables, folder, rows):
    """Returns each party's processor seconds and peak MiB."""
    for company, other, trained, count in zip(pair.both, pair.both[::-1], tables, (rows // 10, rows), strict=True):
        write_everyone(trained, path := folder / f"{company.name}.parquet", count)
        sharing = "--share-with", other.name, "--auto-approve", *rule_options(*RULES)
        company.prepare("data", "add", "everyone", path, "--id", "id", *sharing)
    before, began, peaks = np.array(list(map(processor_seconds, pair.both))), time.monotonic(), [0, 0]
    scored = {company.name: "everyone" for company in pair.both}
    job = pair.shop.submit(pair.job(predict={"model": "offer", "live": True, "data": scored}))
    for tick in itertools.count():
        for number, company in enumerate(pair.both):
            with contextlib.suppress(psutil.Error):
                peaks[number] = max(peaks[number], sum(one.memory_info().rss for one in processes(company)) >> 20)
        if tick % 10 == 0 and pair.paper.status(job)["state"] in ENDED:
            break
        time.sleep(0.1)
    assert pair.shop.report(job)["predict"]["lookups"] == {pair.paper.name: rows}
    wall, seconds = time.monotonic() - began, np.array(list(map(processor_seconds, pair.both))) - before
    crossed = (one for one in pair.shop.json("audit")["entries"] if (one["what"], one["job"]) == ("crossed", job))
    messages = (kind for one in crossed for way in ("sent", "received") for kind in one["details"][way].values())
    megabytes = sum(kind["bytes"] for kind in messages) / 1e6
    figures = rows, *seconds[::-1], *peaks[::-1], wall, megabytes
    print(f"| {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)
    return seconds, peaks


def preparations(folder, sizes):
    tables = write_people(folder, TRAINED_ROWS, columns=COLUMNS)
    with Partnership(folder, tables, rules=RULES) as pair:
        pair.paper.report(pair.shop.submit(pair.job(train={})))
        print("| Rows | Partner's processor s | Lead's | Partner's MiB | Lead's | Wall s | MB crossed |")
        costs = {rows: prepare(pair, tables, folder, rows) for rows in sizes}
    missed = [f"{rows:,} rows" for rows, (_, peaks) in costs.items() if max(peaks) > 1024]
    missed += ["the time of a million rows"] * bool(MILLION in costs and costs[MILLION][0].max() > 360)
    for rows in (rows for rows in sizes if 10 * rows in costs):
        ratio = costs[10 * rows][0].sum() / costs[rows][0].sum()
        print(f"{10 * rows:,} rows take {ratio:.1f} times the processor time of {rows:,}.")
        missed += [f"the growth to {10 * rows:,} rows"] * bool(ratio > 12)
    return missed


def held(replica):
    """Its MiB of memory, its open files, and the MiB of nameless files that it has mapped."""
    nameless = sum(one.size for one in replica.memory_maps() if "/#" in one.path)
    return replica.memory_info().rss >> 20, replica.num_fds(), nameless >> 20


def versions(folder, protection, *, look_ups, count=50):
    train = {"epochs": 1} | ({"protection": protection} if protection else {})
    with Partnership(folder, write_people(folder, TRAINED_ROWS, columns=COLUMNS), rules=RULES) as pair:
        client, person, figures = ninefold.Client(pair.shop.home.path), f"person-{TRAINED_ROWS // 2:09}", []
        print("| Version | Lead's MiB, files, nameless MiB | Partner's |")
        for version in range(1, count + 1):
            steps = {"predict": {"live": True}} if look_ups else {}
            client.wait(client.submit(pair.job(train=train | {"seed": version}, **steps)))
            client.promote("offer", version)
            answer = first_answer(lambda: ask(pair, person))
            assert (answer["version"], answer["rows"][0]["joint"]) == (version, True)
            if version == 1 or version % 10 == 0:
                time.sleep(UNANSWERED_FOR + 3)  # Until then, the version before serves the requests that it has begun.
                figures.append([held(*company.replicas()) for company in pair.both])
                print(f"| {version} | {' | '.join(', '.join(map(str, one)) for one in figures[-1])} |", flush=True)
    tenth, last = np.array(figures[1]), np.array(figures[-1])
    return ["flat memory"] * bool((last > tenth * [1.05, 1, 1]).any())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("prepare", "versions"))
    parser.add_argument("rows", nargs="*", type=int, default=[MILLION, 10 * MILLION])
    parser.add_argument("--protection", help="in place of the default")
    parser.add_argument("--no-look-ups", action="store_true", help="serve the matched rows of each training")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "prepare":
            missed = preparations(Path(scratch), options.rows)
        else:
            missed = versions(Path(scratch), options.protection, look_ups=not options.no_look_ups)
    return f"Missed: {', '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
