"""A search of all that a cluster keeps, during a job and after it."""

import base64
import contextlib
import json
import struct

import numpy as np
from cryptography.hazmat.primitives import serialization

from ninefold.party.home import Home
from ninefold.party.party import Party
from tests.support.companies import ENDED, Partnership, eventually


def weights(company, job):
    """The last eight numbers of each tensor of its half."""
    (path,) = (file for file in company.files() if file.startswith(f"models/{job}") and file.endswith("safetensors"))
    with Party(Home(company.home.path), None, None).storage.open(path) as file:
        header = json.loads(file.read(*struct.unpack("<Q", file.read(8))))
        content = file.read()
    runs = (content[slice(*tensor["data_offsets"])][-32:] for tensor in header.values())
    return [run for run in runs if len(np.unique(np.frombuffer(run, np.uint8))) > 12]


def keys(home):
    raw = [bytes.fromhex((home.path / "keys" / name).read_text()) for name in ("root.key", "secret", "api.token")]
    raw += [
        home.root_key(),
        serialization.load_pem_private_key(home.sealing_key_file.read_bytes(), None).private_bytes_raw(),
    ]
    return [form for key in raw for form in (key, key.hex().encode(), base64.b64encode(key))]


def test_storage_the_bus_the_store_and_the_logs_hold_no_id_weight_or_key(tmp_path, tables, servers):
    with Partnership(tmp_path, tables, servers=servers, checkpoint_seconds=0.0) as pair:
        job, seen = pair.shop.submit(pair.job(train={"epochs": 3}, predict={})), {}

        def look():
            for company in pair.both:
                for file in company.files():
                    with contextlib.suppress(FileNotFoundError):
                        seen[company.name, file] = (company.home.storage_folder / file).read_bytes()
            return pair.paper.status(job)["state"] in ENDED

        eventually(look)
        for company in pair.both:
            company.report(job)
            assert "person-" in company.table(job, "matched.parquet")["id"][0].as_py()
        for part in "checkpoints/match", "checkpoints/train", "checkpoints/encoded", "work", "results":
            assert any(part in file for _, file in seen), part

        topics = [file for company in pair.both for file in servers[0].folder.rglob(f"*{company.name}.*/*.log")]
        assert sum(file.stat().st_size for file in topics) > 2_000_000
        seen |= {file: file.read_bytes() for file in [*topics, *servers[1].folder.rglob("*")] if file.is_file()}
        seen |= {company.name: (company.log() + company.run("logs", job).stdout).encode() for company in pair.both}
        assert any(job.encode() in content for file, content in seen.items() if "appendonly" in str(file))

        secrets = [
            b"person-0",
            b"kind-",
            b"PRIVATE KEY",
            b"ninefold checkpoint",
            b"PAR1\x15",
            b"\x0bActivations",
            b"\tGradients",
        ]
        secrets += [one for company in pair.both for one in (*weights(company, job), *keys(company.home))]
        assert len(secrets) > 50
        for place, content in seen.items():
            assert not [secret for secret in secrets if secret in content], place
