"""Real parties for tests and load tests: set up by the real commands, and run as real processes."""

import contextlib
import json
import os
import re
import secrets
import select
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pyarrow.parquet as pq
import tomli_w
from typer.testing import CliRunner

from ninefold.errors import Unavailable
from ninefold.party.home import Home
from ninefold.party.task import REPORT_EVERY
from ninefold.storage.keyring import scope_of
from ninefold_cli.client import ApiClient
from ninefold_cli.local import free_ports
from ninefold_cli.main import app
from ninefold_cli.options import with_party
from ninefold_coordinator.models import Models
from tests.support.relay import Relay

NINEFOLD = [sys.executable, "-m", "ninefold_cli"]
SERVICES = ("gateway", "coordinator", "matcher", "trainer")
ENDED = ("succeeded", "failed", "rejected", "cancelled")

# Links for a test that acts on a job in mid-run, so that no fast machine ends the job first. Each step of a split
# network waits for the one. Each product of a default job, of several megabytes, takes a second or more over the other.
PACED = {"round_trip": 0.1}
NARROW = {"rate": 32e6}


def ninefold(*arguments, status=0, **options):
    """Runs the command as a user would, and checks how it exits."""
    done = subprocess.run([*NINEFOLD, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    return done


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


def _serves(process):
    with contextlib.suppress(psutil.Error):
        return "ninefold_trainer.serving" in process.cmdline()


class Company:
    """With `servers`, a Kafka and a Redis, each service is its own process. Otherwise one `ninefold up` runs all.

    It takes the name and the secret of a company that it is `like`, and so trains the same weights.
    """

    def __init__(self, folder, name, *, servers=None, address=None, like=None, **jobs):
        self.name = f"{name}-{secrets.token_hex(3)}" if servers else name  # the servers are shared between tests
        self.name = like.name if like else self.name
        self.folder = folder / self.name
        self.folder.mkdir(parents=True)
        self.home = Home(self.folder / "home")
        self.listen = f"127.0.0.1:{free_ports(1)[0]}"
        self.roles = [(service, 0) for service in SERVICES] if servers else [("up", 0)]
        self.processes = {}
        cluster = ["--kafka", servers[0].address, "--redis", servers[1].url] if servers else []
        dialled = ["--address", address(self.listen)] if address else []
        self.prepare("init", self.name, "--listen", self.listen, *dialled, *cluster)
        if like:
            shutil.copy(like.home.secret_file, self.home.secret_file)
        self.configure(**jobs)
        self.client = ApiClient(self.home)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def prepare(self, *arguments):
        """Runs a command in this process, which is quicker, for set-up that is not what a test is about."""
        result = CliRunner().invoke(app, [*map(str, arguments), "--home", str(self.home.path)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run(self, *arguments, **options):
        return ninefold(*arguments, "--home", self.home.path, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def configure(self, **jobs):
        settings = self.home.settings
        self.home.save(settings.model_copy(update={"jobs": settings.jobs.model_copy(update=jobs)}))

    def replicate(self):
        """From the next start, runs two of each service."""
        self.roles = [(service, number) for service in SERVICES for number in range(2)]

    def trust(self, other):
        (self.folder / "partner.card").write_text(other.prepare("card"))
        self.prepare("partner", "add", self.folder / "partner.card")

    @property
    def api(self):
        return self.client.console_link().partition("/#")[0]

    def stored(self, action):
        return with_party(self.home, action)

    def start(self, *roles, wait=True):
        roles = roles or self.roles
        for role in roles:
            command = ["up"] if role[0] == "up" else ["serve", role[0]]
            with (self.folder / "services.log").open("ab") as log:
                self.processes[role] = subprocess.Popen(
                    [*NINEFOLD, *command, "--home", self.home.path], stdout=subprocess.PIPE, stderr=log, process_group=0
                )
        if wait:
            self.wait_until_ready(*roles)

    def wait_until_ready(self, *roles):
        for role in roles or self.roles:
            output = self.processes[role].stdout
            assert select.select([output], [], [], 120)[0], f"{role} printed nothing:\n{self.log()}"
            assert b"ready" in output.readline(), f"{role} did not start:\n{self.log()}"

    def stop(self, *roles, how=signal.SIGKILL):
        """Signals each whole process group, as a terminal does."""
        for role in roles or list(self.processes):
            with self.processes.pop(role) as process, contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, how)

    def workers(self):
        return [child for child in self._children() if not _serves(child)]

    def replicas(self):
        return [child for child in self._children() if _serves(child)]

    def _children(self):
        parents = [psutil.Process(process.pid) for process in self.processes.values() if process.poll() is None]
        return alive(child for parent in parents for child in parent.children())

    def log(self):
        return (self.folder / "services.log").read_text()

    def job_file(self, job):
        path = self.folder / f"{secrets.token_hex(4)}.toml"
        path.write_text(tomli_w.dumps(job))
        return path

    def submit(self, job):
        return self.client.submit(job)["job"]

    def status(self, job):
        return next((status for status in self.client.get("jobs") if status["job"] == job), {"state": None})

    def until(self, job, condition, seconds=180):
        """The first status that meets the condition. A job that ends without doing so is a failure."""

        def met():
            status = self.status(job)
            if status["state"] and condition(status):
                return status
            assert status["state"] not in ENDED, f"{status}\n{self.log()}"
            return None

        return eventually(met, lambda: f"job {job} at {self.name}: {self.status(job)}\n{self.log()[-6000:]}", seconds)

    def ended(self, job, seconds=240):
        return self.until(job, lambda status: status["state"] in ENDED, seconds)

    def report(self, job, seconds=240):
        self.until(job, lambda status: status["state"] == "succeeded", seconds)
        return eventually(lambda: self.client.get("jobs", job, "report"))

    def table(self, job, name):
        target = self.folder / f"{job}-{name}"
        eventually(lambda: self.client.download(target, "jobs", job, "results", name) or True)
        return pq.read_table(target)

    def snapshot(self, path):
        async def read(party):
            with party.storage.open(path) as file:
                return pq.ParquetFile(file).read()

        return self.stored(read)

    def files(self):
        root = self.home.storage_folder
        return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())

    def leftovers(self):
        """What finished jobs must not leave: workers, rows of work to do, and files that are not results or models."""
        rows = [
            key
            for table in ("tasks", "hands", "due", "crossed")
            for key in self.stored(lambda party, t=table: party.store.scan(t))
        ]
        files = self.files()
        kept = [file for file in files if re.fullmatch(r"models/.*(safetensors|people)|.*/results/.*parquet", file)]
        kept += self.stored(lambda party: Models(party).kept_files())
        keys = tuple(f"keys/{scope_of(file)}/" for file in kept)
        files = [file for file in files if file not in kept and not file.startswith(keys)]
        return [*self.workers(), *rows, *files]


class Partnership:
    """A shop and a paper that trust each other, with `tables` registered as "people" and shared both ways.

    With `link`, the keywords of a Relay, only the shop can dial, and only through `relay`. Fingerprints follow from
    the parties' secrets, so two partnerships give the same only if one is made `like` the other.
    """

    def __init__(
        self,
        folder,
        tables,
        *,
        id_column="id",
        label="y",
        link=None,
        like=None,
        auto_approve=True,
        start=True,
        **options,
    ):
        with contextlib.ExitStack() as stack:

            def through_relay(listen):
                self.relay = stack.enter_context(Relay(listen, **link))
                return self.relay.address

            def nowhere(_):
                return f"127.0.0.1:{free_ports(1)[0]}"

            def found(name, address):
                own = {"address": link is not None and address, "like": like and getattr(like, name)}
                return stack.enter_context(Company(folder, name, **own, **options))

            self.both = self.shop, self.paper = found("shop", nowhere), found("paper", through_relay)
            for (company, other), path in zip((self.both, self.both[::-1]), tables, strict=True):
                company.trust(other)
                sharing = ["--share-with", other.name, *["--auto-approve"] * auto_approve]
                labelled = ["--set", f"label={label}"] if label and company is self.shop else []
                company.prepare("data", "add", "people", path, "--id", id_column, *labelled, *sharing)
            if start:
                self.start()
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        for company in self.both:
            company.start(wait=False)
        for company in self.both:
            company.wait_until_ready()

    def job(self, name="offer", lead=None, **steps):
        order = self.both[::-1] if lead is self.paper else self.both
        return {"name": name, "parties": {company.name: {"data": "people"} for company in order}} | steps

    def fingerprints(self, job, seconds=240):
        """All that two runs of a job must have in common: both halves' hashes, and the scores."""
        hashes = [company.report(job, seconds)["train"]["weights_sha256"] for company in self.both]
        return hashes, self.shop.table(job, "scores.parquet").to_pydict()
