"""Waits for what other processes do."""

import contextlib
import time

import psutil

from ninefold.errors import Unavailable
from ninefold.party.task import REPORT_EVERY


def eventually(condition, what="the condition", seconds=120, every=REPORT_EVERY):
    """Returns the first true value of `condition`. The limit only keeps a broken test from hanging.

    It slows to one look `every` so many seconds, since asking a party twenty times a second takes an eighth of a core.
    """
    give_up, pause = time.monotonic() + seconds, 0.02
    while time.monotonic() < give_up:
        with contextlib.suppress(Unavailable):
            if value := condition():
                return value
        time.sleep(pause := min(1.5 * pause, every))
    raise AssertionError(f"Gave up waiting for {what() if callable(what) else what}")


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]
