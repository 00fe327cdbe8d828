"""The link's simulation in virtual time, for many more seeds than the tests run.

python -m loadtests.simulation [--seeds N]
"""

import argparse
import multiprocessing
from collections import Counter

from tests.support.simulation import simulate


def checked(seed):
    try:
        return simulate(seed)
    except Exception as error:
        raise AssertionError(f"seed {seed} failed") from error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    seeds = parser.parse_args().seeds
    with multiprocessing.Pool() as pool:
        counts = sum(pool.imap_unordered(checked, range(seeds), 50), Counter())
    print(f"{seeds:,} seeds delivered {counts.pop('message'):,} messages, each once and in order, through:")
    for fault, count in counts.most_common():
        print(f"{count:12,} {fault}")


if __name__ == "__main__":
    main()
