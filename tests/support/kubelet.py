"""A small stand-in for the kubelets of a control plane: it runs each bound pod's first container as a process.

    with Agent(plane, namespace) as agent:
        agent.processes["some-pod"].kill()

There is no image, limit, probe or network of a pod's own: every pod has this environment and the address 127.0.0.1.
A pod's volumes are written under a folder of its own, and mount paths in its arguments, variables and ConfigMaps are
rewritten to point there. A mount at /tmp only sets TMPDIR, since the tests' own files are under /tmp too.
"""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support.kubernetes import Refused, now
from tests.support.servers import GUARD

GRACE_SECONDS = 2
ADDRESSES = {"podIP": "127.0.0.1", "hostIP": "127.0.0.1"}


class Agent:
    def __init__(self, plane, namespace, run=True):
        """Without `run`, it only marks bound pods as running and finishes their deletion."""
        self.processes = {}
        self._plane, self._run = plane, run
        self._path = f"/api/v1/namespaces/{namespace}"
        self._ending = {}  # by a pod's UID, an event that is set when it is to end
        self._threads, self._errors = [], []
        self._closing = False

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="ninefold-pods-")
        self.folder = Path(self._temporary.name)
        self._connection = self._plane.connect()
        watch = f"{self._path}/pods?watch=1&resourceVersion=0&timeoutSeconds=86400&fieldSelector=spec.nodeName!="
        self._connection.request("GET", watch, headers=self._plane.headers)
        self._watcher = self._start(self._watch, self._connection.getresponse())
        return self

    def __exit__(self, *_):
        self._closing = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._connection.sock, socket.SHUT_RDWR)  # under TLS, which the watcher is reading
        self._watcher.join()
        for ending in self._ending.values():
            ending.set()
        for thread in self._threads:
            thread.join()
        self._connection.close()
        self._temporary.cleanup()
        if self._errors:
            raise self._errors[0]

    def output(self, pod):
        """What a pod, or the pod of that name, has printed."""
        log = self.folder / f"{pod if isinstance(pod, str) else pod['metadata']['name']}.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def root(self, name):
        """The folder under which a pod's volumes are mounted."""
        return self.folder / "pods" / name

    def _start(self, work, *arguments):
        def noting_errors():
            try:
                work(*arguments)
            except Exception as error:
                if not self._closing:
                    self._errors.append(error)

        thread = threading.Thread(target=noting_errors, daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _watch(self, events):
        for line in events:
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise RuntimeError(f"The watch of pods failed: {event}")
            pod = event["object"]
            uid, gone = pod["metadata"]["uid"], event["type"] == "DELETED"
            deleted = gone or "deletionTimestamp" in pod["metadata"]
            if not deleted and uid not in self._ending and pod["status"]["phase"] == "Pending":
                self._ending[uid] = threading.Event()
                if self._run:
                    self._start(self._keep, pod, self._ending[uid])
                else:
                    self._report(pod)
            elif deleted and self._run and uid in self._ending:
                self._ending[uid].set()
            elif deleted and not gone and pod["metadata"].get("deletionGracePeriodSeconds"):
                if pod["status"]["phase"] in ("Pending", "Running"):
                    self._report(pod, 143)
                self._remove(pod)
        raise RuntimeError("The API server ended the watch of pods.")

    def _keep(self, pod, ending):
        """One pod's life."""
        command, variables = self._prepare(pod)
        restarts = 0
        while True:
            code = self._run_once(pod, command, variables, ending, restarts)
            policy = pod["spec"]["restartPolicy"]
            if policy == "Never" or (policy == "OnFailure" and code == 0) or ending.wait(1):
                break
            restarts += 1
        if not self._closing:
            self._report(pod, code, restarts)
        ending.wait()
        if not self._closing:
            self._remove(pod)

    def _run_once(self, pod, command, variables, ending, restarts):
        name = pod["metadata"]["name"]
        guard = subprocess.Popen([sys.executable, "-ISc", GUARD], stdin=subprocess.PIPE, process_group=0)
        try:
            with (self.folder / f"{name}.log").open("ab") as log:
                process = self.processes[name] = subprocess.Popen(
                    command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=guard.pid
                )
            self._report(pod, restarts=restarts)
            while process.poll() is None and not ending.wait(0.05):
                pass
            if not self._closing:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE_SECONDS)
        finally:
            guard.communicate()  # which kills all that is left of the container
        code = process.wait()
        return code if code >= 0 else 128 - code

    def _report(self, pod, code=None, restarts=0):
        """That the pod runs, or has ended with `code`."""
        running = code is None
        if running:
            phase, state = "Running", {"running": {"startedAt": now()}}
        else:
            phase, reason = ("Failed", "Error") if code else ("Succeeded", "Completed")
            state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now()}}
        common = {"state": state, "ready": running, "started": running, "restartCount": restarts, "imageID": ""}
        status = ADDRESSES | {
            "phase": phase,
            "conditions": [{"type": kind, "status": str(running)} for kind in ("ContainersReady", "Ready")],
            "containerStatuses": [common | {"name": c["name"], "image": c["image"]} for c in pod["spec"]["containers"]],
        }
        if running and not restarts:
            status["startTime"] = now()
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._change("PATCH", pod, "/status", patch, "application/strategic-merge-patch+json")

    def _remove(self, pod):
        self._change("DELETE", pod, "", {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})

    def _change(self, method, pod, part, *body):
        try:
            self._plane.request(method, f"{self._path}/pods/{pod['metadata']['name']}{part}", *body)
        except Refused as refused:
            if refused.status not in (404, 409, 422):  # it is gone, has been replaced, or was ended by another
                raise

    def _prepare(self, pod):
        """Writes a pod's volumes, and returns its command and environment."""
        volumes = {v["name"]: v for v in pod["spec"].get("volumes", []) if not v["name"].startswith("kube-api-access-")}
        if volumes:  # A pod that another pod has made may hold paths that were rewritten for that one.
            pod = json.loads(re.sub(re.escape(str(self.folder)) + r"/pods/[\w.-]+", "", json.dumps(pod)))
        container, root = pod["spec"]["containers"][0], self.root(pod["metadata"]["name"])
        mounts = {m["mountPath"]: volumes[m["name"]] for m in container.get("volumeMounts", []) if m["name"] in volumes}
        paths = "|".join(re.escape(path) for path in mounts if path != "/tmp")

        def rewrite(text):
            return re.sub(rf"(?<![\w./-])(?:{paths})(?![\w.-])", lambda m: f"{root}{m[0]}", text) if paths else text

        for path, volume in sorted(mounts.items()):
            self._mount(volume, root / path.lstrip("/"), rewrite)
        own = {"TMPDIR": str(root / "tmp")} if "/tmp" in mounts else {}

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda found: own.get(found[1], found[0]), rewrite(text))

        for source in container.get("envFrom", []):
            kind, reference = ("secrets", "secretRef") if "secretRef" in source else ("configmaps", "configMapRef")
            own |= {key: value.decode() for key, value in self._read(kind, source[reference]).items()}
        for variable in container.get("env", []):
            source = variable.get("valueFrom", {})
            if "fieldRef" in source:
                own[variable["name"]] = _field(pod, source["fieldRef"]["fieldPath"])
            elif "secretKeyRef" in source:
                secret = source["secretKeyRef"]
                if (value := self._read("secrets", secret).get(secret["key"])) is not None:
                    own[variable["name"]] = value.decode()
            else:
                own[variable["name"]] = expand(variable.get("value", ""))
        first, *rest = map(expand, container.get("command", ["ninefold"]) + container.get("args", []))
        programs = {"python": sys.executable, "ninefold": str(Path(sys.executable).with_name("ninefold"))}
        return [programs.get(first, first), *rest], os.environ | own

    def _mount(self, volume, folder, rewrite):
        folder.parent.mkdir(parents=True, exist_ok=True)
        if claim := volume.get("persistentVolumeClaim"):
            shared = self.folder / "claims" / claim["claimName"]
            shared.mkdir(parents=True, exist_ok=True)
            folder.symlink_to(shared)
            return
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", [volume]):
            if reference := source.get("configMap"):
                files = {key: rewrite(v.decode()).encode() for key, v in self._read("configmaps", reference).items()}
            elif reference := source.get("secret"):
                files = self._read("secrets", reference)
            else:
                continue
            for item in reference.get("items") or [{"key": key, "path": key} for key in files]:
                if item["key"] in files or not reference.get("optional"):
                    (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                    (folder / item["path"]).write_bytes(files[item["key"]])

    def _read(self, kind, reference):
        try:
            found = self._plane.request(
                "GET", f"{self._path}/{kind}/{reference.get('secretName') or reference['name']}"
            )
        except Refused:
            if reference.get("optional"):
                return {}
            raise
        decode = base64.b64decode if kind == "secrets" else str.encode
        return {key: decode(value) for key, value in found.get("data", {}).items()}


def _field(pod, path):
    if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return pod["metadata"].get(found[1], {}).get(found[2], "")
    part, key = path.split(".")
    return (ADDRESSES if part == "status" else pod[part])[key]
