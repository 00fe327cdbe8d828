"""Runs the commands of docs/guides/lending.md in one shell, as they are written but for the ports."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ninefold_cli.local import free_ports
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```sh\n(.*?)^```\n(?:```(?:text|json)\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
"""Commands, and the excerpt of their output that may follow."""
PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+")
TWO_DAYS_LATER = "import runpy, time; time.time = lambda now=time.time: now() + 2 * 86400; runpy.run_path('decide.py')"


def without_figures(text):
    return " ".join(re.sub(r"\b[0-9a-f]{16}\b|[+-]?\d+([.,]\d+)*", "#", text).split())


class Reader:
    """Pastes the guide's blocks in order. Each must print what the guide shows, whatever the figures."""

    def __init__(self, page, shell, output):
        written = sorted(set(PORT.findall(page)))
        ports = dict(zip(written, map(str, free_ports(len(written))), strict=True))
        self.blocks = BLOCK.findall(PORT.sub(lambda port: ports[port[0]], page))
        self._shell, self._output = shell, output
        self.paste("trap 'failures+=\" $?\"' ERR")

    def paste(self, commands, failures=()):
        """Returns what the commands print. `failures` are the exit statuses other than 0."""
        self._shell.stdin.write(f"failures=; {{\n{commands}\n}} < /dev/null &> '{self._output}'; echo $failures\n")
        assert select.select([self._shell.stdout], [], [], 240)[0], f"{commands} hangs:\n{self._output.read_text()}"
        statuses, printed = self._shell.stdout.readline(), self._output.read_text()
        assert statuses, f"{commands} ended the shell:\n{printed}"
        assert tuple(map(int, statuses.split())) == failures, f"{commands}\n{printed}"
        return printed

    def through(self, words, failures=()):
        """Runs the blocks up to the next one that has these words, and returns what that one prints."""
        while True:
            commands, shown = self.blocks.pop(0)
            printed = self.paste(commands, failures if words in commands else ())
            assert not (missing := self._missing(shown, printed)), f"{commands}\n{printed}\nlacks {missing}"
            if words in commands:
                return printed

    def repeat(self, until=lambda printed: True):
        """Runs the next block, and then its last line again while replicas load or a slow machine misses a deadline."""
        commands, shown = self.blocks.pop(0)
        printed = [self.paste(commands)]

        def settled():
            if not self._missing(shown, printed[-1]) and until(printed[-1]):
                return printed[-1]
            return printed.append(self.paste(commands.splitlines()[-1]))

        return eventually(settled, lambda: f"{shown}, and the last output was {printed[-1]}")

    def ask(self, version, read_after=0):
        """Returns the applicant's score and its `as_of`. The guide's excerpt says whether the answer is joint."""

        def current(printed):
            return (answer := json.loads(printed))["version"] == version and answer["as_of"] > read_after

        answer = json.loads(self.repeat(current))
        return answer["rows"][0] | {"as_of": answer["as_of"]}

    @staticmethod
    def _missing(shown, printed):
        lines = (line for line in shown.splitlines() if line != "…")
        return [line for line in lines if without_figures(line) not in without_figures(printed)]


@pytest.fixture
def reader(tmp_path, repeatable, forked_workers):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["bash"], cwd=tmp_path, env=environment, process_group=0, **pipes) as shell:
        try:
            yield Reader((ROOT / "docs/guides/lending.md").read_text(), shell, tmp_path / "output")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def test_the_guide_takes_a_lender_from_two_files_to_decisions_a_refresh_and_a_rollback(reader):
    def decides(decision, program="decide.py"):
        command = f"head -1 applicants.jsonl | python {program}"
        eventually(lambda: reader.paste(command) == f"person-3999 {decision}\n", decision)

    trained = reader.through("submit train.toml")
    assert float(re.search(r"lift on matched rows: .* interval (\S+) to", trained)[1]) > 0
    assert "3,200 IDs of telco" in reader.through("submit refresh.toml")
    first = reader.ask(version=1)
    assert first["joint"]
    reader.repeat()
    decides("refer to an underwriter: the bills are old", f'-c "{TWO_DAYS_LATER}"')

    reader.through("--day 2")
    fresh = reader.ask(version=1, read_after=first["as_of"])
    assert fresh["joint"]
    assert fresh["score"] > first["score"] + 0.1
    decides("decline")

    at_lender, at_telco = reader.through("--broken", failures=(1,)).split("JOB ")
    assert "late_bills" not in at_lender
    assert "late_bills" in at_telco
    assert reader.ask(version=1) == fresh

    compared = reader.through("submit score.toml")
    assert 'With "risk", version 2' in compared
    assert re.search(r"On the same .*\n +version 1: AUC \S+ \(in use\)\n +version 2: AUC", compared)
    assert 'Version 2 of "risk" is now in use' in reader.through("models promote")
    challenger = reader.ask(version=2)
    assert challenger["joint"]
    assert challenger["score"] != pytest.approx(fresh["score"], abs=1e-4)

    assert 'Version 1 of "risk" is now in use' in reader.through("models rollback")
    restored = reader.ask(version=1, read_after=challenger["as_of"])
    assert restored["joint"]
    assert restored["score"] == pytest.approx(fresh["score"], abs=1e-4)

    assert reader.through("ninefold forget").count("is asked to delete") == 1
    assert not reader.ask(version=1)["joint"]

    assert "fits 2, scores_per_person 2 of 2" in reader.through("kill")
    decides("try again shortly")
    assert not reader.blocks
