"""104 machines of three kinds in 8 racks, and the other tenants on them."""

import random
from typing import NamedTuple

RACKS = 8
KINDS = {"small": (6, 16, 64, 0), "large": (5, 32, 128, 0), "gpu": (2, 32, 256, 4)}
"""How many a rack has, and the CPUs, GiB and GPUs of each."""
HOT, MODEST = 0.25, 0.25
"""The shares of the machines with a tenant that uses far more than it asks for, and with one that uses just that."""
SPELL_SECONDS, HOT_SPELLS = 600, 0.8
"""A hot tenant is so in this share of the spells, and nobody knows in which."""


class Machine(NamedTuple):
    name: str
    rack: str
    cpus: int
    memory_gib: int
    gpus: int
    tenant_cpus: int = 0
    """What another tenant asks for, with 2 GiB for each."""
    tenant_peak: float = 0

    def tenant_load(self, time):
        """In busy threads."""
        hot = random.Random(f"{self.name} {self.tenant_peak} {time // SPELL_SECONDS:.0f}").random() < HOT_SPELLS
        return self.tenant_peak if hot else self.tenant_cpus


def machines(seed):
    draw, found = random.Random(f"machines {seed}"), []
    for kind, (count, cpus, memory, gpus) in KINDS.items():
        total = count * RACKS
        hot, modest = round(total * HOT), round(total * MODEST)
        tenants = [(cpus // 8, cpus * draw.uniform(0.6, 1)) for _ in range(hot)]
        tenants += [(cpus // 4, cpus // 4)] * modest + [(0, 0)] * (total - hot - modest)
        draw.shuffle(tenants)
        for number, tenant in enumerate(tenants):
            found.append(Machine(f"{kind}-{number}", f"rack-{number % RACKS}", cpus, memory, gpus, *tenant))
    return found
