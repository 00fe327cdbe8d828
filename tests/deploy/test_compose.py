"""deploy/compose.yaml, as Compose itself reads it. Ninefold's containers run as processes on loopback."""

import contextlib
import graphlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ninefold import __version__
from ninefold_cli.local import free_ports
from tests.conftest import go_without
from tests.support.collector import Collector
from tests.support.companies import SERVICES, eventually
from tests.support.servers import TOOLS, find

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PARTIES = ("retailer", "media")
FULL, SLIM = f"ninefold:{__version__}", f"ninefold:{__version__}-slim"


@pytest.fixture(scope="module")
def services():
    program = find("docker-compose", TOOLS / "kubernetes/bin", os.environ["PATH"])
    if program is None:
        go_without("No Compose: docker-compose is not on the PATH. Install it or micromamba, then run `make test`.")
    command = [program, "--file", ROOT / "deploy/compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


class Containers(contextlib.ExitStack):
    """Volumes become folders, and addresses ports of loopback. What is in the slim image cannot import torch."""

    def __init__(self, services, folder, servers):
        super().__init__()
        self._services, self._folder, self._addresses = services, folder, dict(servers)
        self._ports = free_ports(20)
        image = (ROOT / "deploy/Containerfile").read_text()
        self._entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", image, re.M)[1])
        self._home = re.search(r"NINEFOLD_HOME=(\S+)", image)[1]
        self._working_folder = re.search(r"^WORKDIR (.*)", image, re.M)[1]
        (folder / "slim").mkdir()
        for package in ("torch", "faiss"):
            (folder / "slim" / f"{package}.py").write_text(f"raise ImportError('the slim image has no {package}')")

    def start(self, name):
        service = self._services[name]
        command = self._mapped(name, [*(service["entrypoint"] or self._entrypoint), *service["command"]])
        with (self._folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0, **self._surroundings(name))
        self.enter_context(process)
        self.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def execute(self, name, command):
        options = {"capture_output": True, "text": True, **self._surroundings(name)}
        return subprocess.run(self._mapped(name, command), check=False, **options)

    def healthy(self, name):
        return self.execute(name, self._services[name]["healthcheck"]["test"][1:]).returncode == 0

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def _surroundings(self, name):
        service = self._services[name]
        given = {"NINEFOLD_HOME": self._home} | service.get("environment", {})
        variables = os.environ | dict(zip(given, self._mapped(name, given.values()), strict=True))
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables["no_proxy"] = "127.0.0.1"
        if service["image"] == SLIM:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{self._folder}/slim", os.getenv("PYTHONPATH")]))
        return {"env": variables, "cwd": self._mounts(name).get(self._working_folder, self._folder)}

    def _mounts(self, name):
        mounts = {volume["target"]: self._folder / volume["source"] for volume in self._services[name]["volumes"]}
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
        return mounts

    def _mapped(self, name, words):
        def address(match):
            host, port = match.groups()
            if match[0] in self._addresses:
                return self._addresses[match[0]]
            if host == "127.0.0.1":
                owner = name
            else:  # `init` says where other containers of its party listen
                assert host == "0.0.0.0" or host.endswith("-gateway"), f"{name} names {match[0]}, where nothing listens"
                assert host in ("0.0.0.0", *self._services)
                owner = (name if host == "0.0.0.0" else host).partition("-")[0]
            if (owner, port) not in self._addresses:
                self._addresses[owner, port] = f"127.0.0.1:{self._ports.pop()}"
            return self._addresses[owner, port]

        def path(word):
            if not word.startswith("/"):
                return word
            ((target, source),) = [mount for mount in self._mounts(name).items() if Path(word).is_relative_to(mount[0])]
            return str(source / Path(word).relative_to(target))

        return [path(re.sub(r"([\w.-]+):(\d+)", address, word)) for word in words]


def test_images_are_pinned_and_only_trainers_have_torch(services):
    for name, service in services.items():
        if name.endswith(("jaeger", "kafka", "redis")):
            assert re.search(r":\d+\.\d+\.\d+", service["image"])
        else:
            assert service["image"] == (FULL if name.endswith("trainer") else SLIM)
            assert service["pull_policy"] == "never"
    built = {service["image"]: service["build"]["target"] for service in services.values() if "build" in service}
    assert built == {FULL: "full", SLIM: "slim"}


def test_ports_are_published_on_loopback_as_the_links_give_them(services):
    ports = {name: port for name, service in services.items() for port in service.get("ports", [])}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for party in PARTIES:
        port = ports[f"{party}-coordinator"]
        assert f"--api 0.0.0.0:{port['target']} " in " ".join(services[f"{party}-init"]["command"])
        assert port["published"] == str(port["target"])


def test_a_party_reaches_its_own_servers_and_not_the_other_s(services):
    def meet(one, other):
        return bool(services[one]["networks"].keys() & services[other]["networks"].keys())

    assert meet("retailer-gateway", "media-gateway")
    for party, other in (PARTIES, PARTIES[::-1]):
        assert meet(f"{party}-coordinator", "jaeger")
        assert services[f"{party}-kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].endswith(f"/{party}-kafka:9092")
        for service in ("register", *SERVICES):
            for server in ("kafka", "redis"):
                assert meet(f"{party}-{service}", f"{party}-{server}")
                assert not meet(f"{party}-{service}", f"{other}-{server}")


def test_the_services_run_the_documented_job(services, kafka, redis, tmp_path):
    manual = (ROOT / "docs/operations/containers.md").read_text()
    lead, *submit = shlex.split(re.search(r"^docker compose exec (.* submit .*)", manual, re.M)[1])
    ours = {name: service for name, service in services.items() if service["image"] in (FULL, SLIM)}
    order = graphlib.TopologicalSorter({name: ours.keys() & one.get("depends_on", {}) for name, one in ours.items()})
    order.prepare()

    with contextlib.ExitStack() as stack:
        collector = stack.enter_context(Collector())
        traces = collector.variables("http/protobuf")["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://")
        servers = {"jaeger:4318": traces}
        for party in PARTIES:
            servers |= {f"{party}-kafka:9092": kafka.address, f"{party}-redis:6379": redis.address}
        containers = stack.enter_context(Containers(services, tmp_path, servers))

        def bring_up(*names):
            for name, process in [(name, containers.start(name)) for name in names]:
                if "healthcheck" in services[name]:
                    eventually(lambda n=name, p=process: p.poll() is not None or "is ready" in containers.log(n))
                    assert containers.healthy(name), containers.log(name)
                else:
                    assert process.wait() == 0, containers.log(name)

        assert not containers.healthy(lead)
        while names := order.get_ready():
            bring_up(*names)
            order.done(*names)
        card = (tmp_path / "cards/media.card").read_text()
        bring_up("media-init")
        bring_up("media-register")
        assert (tmp_path / "cards/media.card").read_text() == card

        assert containers.execute(lead, ["ninefold", "console"]).stdout.startswith("https://")
        done = containers.execute(lead, [*submit, "--json"])
        assert done.returncode == 0, done.stderr
        status = json.loads(done.stdout)
        assert status["state"] == "succeeded"
        containers.execute(lead, ["ninefold", "results", status["job"], "--out", "/var/lib/ninefold/results"])
        assert pq.read_table(tmp_path / "retailer/results/scores.parquet").num_rows == 20_000
        everyone = {(party, service) for party in PARTIES for service in SERVICES}
        eventually(lambda: {(span.party, span.service) for span in collector.spans(status["job"])} == everyone)
