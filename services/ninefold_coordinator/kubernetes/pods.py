"""Reads a pod's status."""

from typing import Any


class Pod:
    def __init__(self, pod: dict[str, Any]) -> None:
        self.name: str = pod["metadata"]["name"]
        self.labels: dict[str, str] = pod["metadata"]["labels"]
        self.node: str | None = pod["spec"].get("nodeName")
        self._status = pod.get("status", {})
        self._deleted = "deletionTimestamp" in pod["metadata"]
        self._conditions = {one["type"]: one for one in self._status.get("conditions", [])}
        worker, statuses = pod["spec"]["containers"][0]["name"], self._status.get("containerStatuses", [])
        self._state: dict[str, Any] = next((one.get("state", {}) for one in statuses if one["name"] == worker), {})

    @property
    def running(self) -> bool:
        return self._status.get("phase") == "Running" and self.loss is None

    @property
    def over(self) -> bool:
        """A pod that is over takes no room on its node."""
        return self._status.get("phase") in ("Succeeded", "Failed")

    @property
    def finished(self) -> bool:
        return bool(self._state.get("terminated", {}).get("exitCode") == 0)

    @property
    def loss(self) -> str | None:
        """How it ended, or is ending."""
        disruption, ended = self._conditions.get("DisruptionTarget", {}), self._state.get("terminated")
        if disruption.get("status") == "True" or self._status.get("reason") == "Evicted":
            return f"was evicted ({self._status.get('message') or disruption.get('reason', 'no reason was given')})"
        if self._deleted:
            return "was deleted"
        if ended and ended.get("reason") == "OOMKilled":
            return "ran out of memory. Raise `memory` under [resources]"
        if ended:
            said = ended.get("message", "").strip().splitlines()[-1:]
            return f"exited with status {ended.get('exitCode')}" + "".join(f": {line[:300]}" for line in said)
        return f"ended ({self._status.get('reason', 'no reason was given')})" if self.over else None

    @property
    def nominated(self) -> bool:
        """The scheduler is evicting others for it, which may take their whole grace period."""
        return not self.node and bool(self._status.get("nominatedNodeName"))

    @property
    def unschedulable(self) -> str | None:
        """The scheduler's words, unless it is making room."""
        scheduled = self._conditions.get("PodScheduled", {})
        if self.node or scheduled.get("reason") != "Unschedulable" or self.nominated:
            return None
        return str(scheduled.get("message", "no node fits")).partition(". ")[0].rstrip(".")[:300]

    @property
    def delay(self) -> str | None:
        """Why the pod has not started, such as ImagePullBackOff."""
        reason: str | None = self._state.get("waiting", {}).get("reason")
        return reason
