"""How a service's worker is started, as a process or in a pod."""

from ninefold.stage.plan import WorkService

DEFAULTS: dict[WorkService, dict[str, str]] = {
    "matcher": {
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "MALLOC_ARENA_MAX": "1",
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    },
    "trainer": {},
}
"""Environment variables. With these, a subtask reuses the memory of the last one: fresh pages cost a tenth of a match's
time."""

POD_NAME, POD_ADDRESS = "NINEFOLD_POD_NAME", "NINEFOLD_POD_ADDRESS"
"""Variables that Kubernetes fills in."""


def thread_variables(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
