"""The Kubernetes Job of one worker. Each has its own, so that each can be sent to its own node."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ninefold.errors import InputError
from ninefold.runtime import programs
from ninefold.spec.cluster import KubernetesSettings
from ninefold.spec.resources import Resources
from ninefold.stage.plan import WorkService
from ninefold_coordinator.kubernetes.api import bad_yaml

PARTY, GANG, RANK, JOB = "ninefold/party", "ninefold/gang", "ninefold/rank", "ninefold/job"
"""Labels. A gang is the pods of one try at starting a task."""
TASK, BANDWIDTH = "ninefold/task", "ninefold/bandwidth"
"""Annotations. The second is also the label that says what a node has."""
KEPT_SECONDS = 600
"""An ended Job is kept for this long if no coordinator removes it."""


class Gang(NamedTuple):
    task: str
    service: WorkService
    resources: Resources
    nodes: list[str]
    """The nodes that are booked, by rank."""
    steered: bool
    """Whether the pods may go only to those nodes."""


class Manifests:
    def __init__(self, party: str, home: Path, settings: KubernetesSettings) -> None:
        self.owner = _short(party)
        """Stands for the party, whose name may be no valid label."""
        given = _read_template(home / settings.pod_file) if settings.pod_file else {"spec": {"containers": [{}]}}
        self.template: dict[str, Any] = {"metadata": given.get("metadata") or {}, "spec": given["spec"]}
        self._home = home
        self._settings = settings
        try:
            json.dumps(self.job(Gang("job/1/0", "trainer", Resources(), ["node"], steered=True), 0))
        except (TypeError, AttributeError, LookupError):
            raise InputError(
                f"In {home / str(settings.pod_file)}, `metadata`, `env` or `affinity` does not have the form that it "
                "has in a pod, or a date lacks its quotes."
            ) from None

    def name(self, gang: Gang) -> str:
        return f"ninefold-{gang.task.partition('/')[0]}-{_short(f'{self.owner} {gang.task} {gang.steered}')}"

    def job(self, gang: Gang, rank: int, *, limit_cpus: bool = False) -> dict[str, Any]:
        labels = {PARTY: self.owner, GANG: self.name(gang), RANK: str(rank), JOB: gang.task.partition("/")[0]}
        labels["app.kubernetes.io/component"] = "worker"
        annotations = {TASK: gang.task} | ({BANDWIDTH: gang.resources.bandwidth} if gang.resources.bandwidth else {})
        pod: dict[str, Any] = copy.deepcopy(self.template)
        metadata, spec = pod["metadata"], pod["spec"]
        metadata["labels"] = (metadata.get("labels") or {}) | labels
        metadata["annotations"] = (metadata.get("annotations") or {}) | annotations
        spec["restartPolicy"] = "Never"
        spec.setdefault("terminationGracePeriodSeconds", 5)
        spec.setdefault("automountServiceAccountToken", False)
        if self._settings.host_network:  # It declares no port: the kernel gives each worker one that is free.
            spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        self._fill(spec["containers"][0], gang, rank)
        if limit_cpus:
            resources = spec["containers"][0]["resources"]
            resources["limits"]["cpu"] = resources["requests"]["cpu"]
        self._steer(spec, gang, rank)
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": f"{self.name(gang)}-{rank}", "labels": labels, "annotations": annotations},
            # A lost pod is not replaced alone, since all workers of all parties must go back to the checkpoint.
            "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": KEPT_SECONDS, "template": pod},
        }

    def _fill(self, container: dict[str, Any], gang: Gang, rank: int) -> None:
        settings, each = self._settings, gang.resources.amounts()
        limits = {"memory": each.memory, "ephemeral-storage": each.disk, settings.gpu_resource: each.gpus}
        limited = {kind: str(int(amount)) for kind, amount in limits.items() if amount}
        defaults = programs.DEFAULTS[gang.service]
        variables: dict[str, Any] = {name: {"value": value} for name, value in defaults.items()}
        variables |= {given["name"]: given for given in container.get("env") or []}
        variables |= {
            name: {"value": value} for name, value in programs.thread_variables(gang.resources.threads(1)).items()
        }
        for name, field in (programs.POD_NAME, "metadata.name"), (programs.POD_ADDRESS, "status.podIP"):
            variables[name] = {"valueFrom": {"fieldRef": {"fieldPath": field}}}
        container.setdefault("name", "worker")
        container |= {
            "image": (gang.service == "trainer" and settings.trainer_image) or settings.image,
            "command": ["python", "-P", "-m", "ninefold.runtime"],
            "args": [str(self._home), "pod", gang.task, str(rank), gang.service],
            "env": [{"name": name, **value} for name, value in variables.items()],
            "resources": {"requests": {"cpu": f"{int(each.millicpus)}m"} | limited, "limits": limited},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _steer(self, spec: dict[str, Any], gang: Gang, rank: int) -> None:
        """The node is required, since in a large cluster the scheduler does not even score most that are preferred."""
        affinity = spec["affinity"] = spec.get("affinity") or {}
        if gang.steered:
            required = affinity.setdefault("nodeAffinity", {}).setdefault(
                "requiredDuringSchedulingIgnoredDuringExecution", {"nodeSelectorTerms": [{}]}
            )
            for term in required["nodeSelectorTerms"]:
                term["matchFields"] = [{"key": "metadata.name", "operator": "In", "values": [gang.nodes[rank]]}]
        elif self._settings.placement.affinity and len(gang.nodes) > 1:
            others = {"matchLabels": {GANG: self.name(gang)}}
            affinity.setdefault("podAffinity", {}).setdefault(
                "preferredDuringSchedulingIgnoredDuringExecution", []
            ).extend(
                {"weight": weight, "podAffinityTerm": {"labelSelector": others, "topologyKey": key}}
                for weight, key in ((100, "kubernetes.io/hostname"), (50, self._settings.rack_label))
            )


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _read_template(path: Path) -> dict[str, Any]:
    try:
        template: dict[str, Any] = yaml.safe_load(path.read_bytes())
        if isinstance(template["spec"]["containers"][0], dict):
            if unknown := template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
                raise InputError(f"{path} has the key {unknown.pop()!r}. A pod template has `metadata` and `spec`.")
            return template
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check `pod_file` under [kubernetes].") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path} {bad_yaml(error)}.") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError):
        pass
    raise InputError(f"{path} should be a pod template in YAML, with the worker as the first of `spec.containers`.")
