"""One party of SecretFlow's RR22 match, from file to file, with its defaults. It runs in spu's own environment.

python spu_party.py RANK PORT PORT INPUT.csv OUTPUT.csv
"""

import sys

from spu import libspu, psi

rank, ports, (source, target) = int(sys.argv[1]), sys.argv[2:4], sys.argv[4:]
network = libspu.link.Desc()
network.recv_timeout_ms, network.connect_retry_interval_ms, network.connect_retry_times = 3_600_000, 50, 1000
for port in ports:
    network.add_party(port, f"127.0.0.1:{port}")
link = libspu.link.create_brpc(network, rank)
protocol = psi.PsiProtocolConfig(protocol=psi.parse_protocol("PROTOCOL_RR22"), receiver_rank=0, broadcast_result=True)
files = {
    "input_params": psi.InputParams(path=source, selected_keys=["id"]),
    "output_params": psi.OutputParams(path=target),
}
psi.psi_execute(psi.PsiExecuteConfig(protocol_conf=protocol, **files), link)
link.barrier()
link.stop_link()
