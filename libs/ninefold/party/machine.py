"""What this machine has for workers."""

import functools
import os
import shutil
import socket
import tempfile
from pathlib import Path

from pydantic import BaseModel

from ninefold.spec.resources import UNLIMITED, Amounts


class Machine(BaseModel):
    name: str
    """The name is the same in all containers of one machine."""
    cpus: int
    memory: int
    disk: int
    gpus: list[str]
    """The GPUs, as CUDA_VISIBLE_DEVICES names them."""

    def amounts(self) -> Amounts:
        return Amounts(1000 * self.cpus, self.memory, len(self.gpus), self.disk, UNLIMITED.bandwidth)


@functools.cache
def measure() -> Machine:
    boot, visible = Path("/proc/sys/kernel/random/boot_id"), os.environ.get("CUDA_VISIBLE_DEVICES")
    found = [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    return Machine(
        name=boot.read_text().strip() if boot.exists() else socket.gethostname(),
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        disk=shutil.disk_usage(tempfile.gettempdir()).total,
        gpus=found if visible is None else [name for name in visible.split(",") if name not in ("", "-1")],
    )
