"""Two network namespaces, joined by a wire with a delay and a rate, on which nftables drops packets.

A Relay ends TCP at each of its sides, so a packet lost there would be repaired in microseconds. This wire carries the
packets themselves, between two TUN devices, and so a repair costs the round trip that it costs on a real path.
"""

import contextlib
import fcntl
import os
import select
import shutil
import struct
import subprocess
import threading
import time
from collections import deque
from pathlib import Path

HOSTS = ("10.77.0.1", "10.77.0.2")
"""They exist only inside the two namespaces, which have no other route."""
BUFFER_SECONDS = 0.2
_TUN = Path("/dev/net/tun")
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
_RULES = """
table ip wire {{
    chain input {{
        type filter hook input priority 0;
        iifname "{device}" numgen random mod 10000 < {share} drop
    }}
}}
"""


def lacking():
    """What this machine would need, if anything."""
    needs = {"root": os.geteuid() == 0, "ip": shutil.which("ip"), "nft": shutil.which("nft"), _TUN: _TUN.exists()}
    return ", ".join(str(need) for need, present in needs.items() if not present)


@contextlib.contextmanager
def lossy_network(*, round_trip, rate, loss):
    """Gives, for each of HOSTS, the words that run a command there. `loss` is the share dropped each way."""
    with contextlib.ExitStack() as stack:
        names = [f"nf{os.getpid()}{side}" for side in "ab"]
        devices = [stack.enter_context(_host(name, host, loss)) for name, host in zip(names, HOSTS, strict=True)]
        stopping = threading.Event()
        wire = threading.Thread(target=_carry, args=[devices, round_trip / 2, rate, stopping], daemon=True)
        wire.start()
        stack.callback(wire.join)
        stack.callback(stopping.set)
        yield [("ip", "netns", "exec", name) for name in names]


@contextlib.contextmanager
def _host(name, address, loss):
    def ip(*words, rules=None):
        subprocess.run(["ip", *words], input=rules, text=True, check=True)

    with contextlib.ExitStack() as stack:
        ip("netns", "add", name)
        stack.callback(ip, "netns", "delete", name)
        device = os.open(_TUN, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, device)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", name.encode(), _IFF_TUN | _IFF_NO_PI))
        ip("link", "set", name, "netns", name)
        ip("-n", name, "address", "add", f"{address}/30", "dev", name)
        ip("-n", name, "link", "set", name, "txqueuelen", "10000", "up")
        ip("-n", name, "link", "set", "lo", "up")
        ip("netns", "exec", name, "nft", "-f", "-", rules=_RULES.format(device=name, share=round(loss * 10_000)))
        yield device


def _carry(devices, delay, rate, stopping):
    lines, free_at = [deque(), deque()], [0.0, 0.0]
    while not stopping.is_set():
        now = time.monotonic()
        for side, line in enumerate(lines):
            with contextlib.suppress(BlockingIOError):
                while packet := os.read(devices[side], 2048):
                    if free_at[side] < now + BUFFER_SECONDS:
                        free_at[side] = max(free_at[side], now) + 8 * len(packet) / rate
                        line.append((free_at[side] + delay, packet))
            while line and line[0][0] <= now:
                os.write(devices[1 - side], line.popleft()[1])
        if any(lines):
            time.sleep(0.0005)
        else:
            select.select(devices, [], [], 0.1)
