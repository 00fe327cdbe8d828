"""Closes the loop: learn from an old log, decide live, post the rewards, and learn again from those."""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from simulation import OFFERS, Shop

import ninefold

NINEFOLD = [Path(sys.executable).with_name("ninefold")]
VISITORS_A_WEEK = 20_000


def learn(client, data):
    job = client.submit({"name": "offer", "parties": {"shop": {"data": data}}, "policy": {"explore": 0.3}})
    client.wait(job)
    print(client.results(job), end="\n\n", flush=True)


def trade(client, shop, week):
    earned = []
    for _ in range(VISITORS_A_WEEK // 500):
        visitors = shop.visitors(500)
        answer = client.decide("offer", visitors)
        pairs = zip(visitors, answer["rows"], strict=True)
        margins = {row["decision"]: shop.earn(visitor, row["action"]) for visitor, row in pairs}
        client.post_rewards("offer", {decision: margin for decision, margin in margins.items() if margin})
        earned += margins.values()
    print(f"{week}: version {answer['version']} earned {sum(earned) / len(earned):.2f} a visitor.\n")


def main(home):
    client, shop = ninefold.Client(home), Shop()
    log = pa.Table.from_pylist(shop.old_log(400))
    print(f"The old rule earned {log['margin'].to_numpy().mean():.2f} a visitor.\n")
    client.add_data("offers", pa.table({"offer": OFFERS}))
    parts = {"action": "offer", "propensity": "chance", "reward": "margin", "allowed": "allowed", "actions": "offers"}
    client.add_data("old", log, id="id", **parts)
    learn(client, "old")
    client.add_data("live", "decisions://offer")

    for week in 1, 2:
        trade(client, shop, f"Week {week}")
        learn(client, "live")
    subprocess.run([*NINEFOLD, "decisions", "offer", "--home", home], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        subprocess.run(
            [*NINEFOLD, "init", "shop", "--listen", address, "--home", folder], check=True, capture_output=True
        )
        with subprocess.Popen(
            [*NINEFOLD, "up", "--home", folder], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as party:
            try:
                if not party.stdout.readline():
                    sys.exit("The party did not start.")
                main(folder)
            finally:
                party.terminate()
