"""The gateway carries messages between parties: in order, once and fairly. It never reads a payload."""

import os

# gRPC reads these once, on import. Workers are spawned, so it need not prepare for a fork; and the gateway says in
# its own words what gRPC would log for every failed handshake.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
