"""A simulated shop. It shows each visitor one offer, and earns the margin if they buy. Nobody here is real."""

import numpy as np

OFFERS = ["none", "free delivery", "10% off", "gift"]
MARGINS = np.array([12, 8, 7, 9])


class Shop:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.visits = 0

    def visitors(self, count):
        """What the shop knows of each. Only members may have a gift."""
        thrift, distance, member = self.random.random((3, count)).round(3)
        self.visits += count
        return [
            {
                "id": f"visit-{self.visits - count + at}",
                "thrift": thrift[at],
                "distance": 100 * distance[at],
                "member": bool(member[at] < 0.6),
                "allowed": OFFERS if member[at] < 0.6 else OFFERS[:3],
            }
            for at in range(count)
        ]

    def earn(self, visitor, offer):
        pulls = [0, 0.06 * visitor["distance"] - 2, 7 * visitor["thrift"] - 2.5, 1.5]
        buys = self.random.random() < 1 / (1 + np.exp(1.5 - pulls[OFFERS.index(offer)]))
        return float(buys * MARGINS[OFFERS.index(offer)])

    def old_log(self, count):
        """Of its old rule: mostly no offer, and sometimes any but free delivery, which it never tried."""
        log = []
        for visitor in self.visitors(count):
            offers = [offer for offer in visitor["allowed"] if offer != "free delivery"]
            chances = 0.6 / len(offers) + 0.4 * (np.array(offers) == "none")
            at = self.random.choice(len(chances), p=chances)
            offer = offers[at]
            log.append(visitor | {"offer": offer, "chance": chances[at], "margin": self.earn(visitor, offer)})
        return log
