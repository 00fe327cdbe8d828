"""Logs of decisions whose truth is known."""

import numpy as np


def drawn(rng, chances):
    """An action for each row of chances, and its propensity."""
    actions = (chances.cumsum(1) < rng.random((len(chances), 1))).sum(1).clip(max=chances.shape[1] - 1)
    return actions, chances[np.arange(len(chances)), actions]


def softmax(logits):
    return (odds := np.exp(logits - logits.max(1, keepdims=True))) / odds.sum(1, keepdims=True)


class Bandit:
    """Generated people, of whom the shop knows `age` and `town`, and a partner `taste` and `habit`."""

    def __init__(self, rows=6000, actions=4, *, seed=0, base=-1.0, amounts=False, visits=1, skew=1.0):
        world, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
        person = np.arange(rows) // visits
        (age, taste, habit, mood), town = rng.normal(size=(4, rows))[:, person], rng.integers(5, size=rows)[person]
        effects = world.normal(size=(3, actions))
        logits = base + 0.5 * age[:, None] * effects[0] + 0.3 * world.normal(size=(5, actions))[town]
        logits += taste[:, None] * effects[1] + np.sin(2 * habit)[:, None] * effects[2]
        logits += mood[:, None] * (visits > 1)
        self.means = 1 / (1 + np.exp(-logits))
        self.logging = 0.8 * softmax(skew * (age[:, None] * world.normal(size=actions) + world.normal(size=actions)))
        self.logging += 0.2 / actions
        taken, propensities = drawn(rng, self.logging)
        rewards = (rng.random(rows) < self.means[np.arange(rows), taken]) * 1.0
        if amounts:
            rewards, self.means = rewards * 20 * rng.lognormal(-0.5, 1, rows), 20 * self.means
        self.shop = {"id": person, "age": age, "town": [f"town {one}" for one in town]}
        self.shop |= {"action": taken, "reward": rewards, "propensity": propensities}
        self.paper = {"id": person, "taste": taste, "habit": habit}
        self.pooled = self.shop | self.paper

    def value(self, actions):
        return float(self.means[np.arange(len(self.means)), np.asarray(actions).astype(int)].mean())

    @property
    def logged(self):
        return float((self.logging * self.means).sum(1).mean())

    @property
    def best(self):
        return float(self.means.max(1).mean())


def from_labels(columns, labels, seed=0, right=0.3):
    """A labelled table as a log, after Dudík et al. (2011): an action is a guess, and earns 1 if it is the label.

    The logging policy favours a guess that is the label on the share `right` of the rows, and else random.
    """
    rng, (names, labels) = np.random.default_rng(seed), np.unique(labels, return_inverse=True)
    favoured = np.where(rng.random(len(labels)) < right, labels, rng.integers(len(names), size=len(labels)))
    chances = 0.5 * np.eye(len(names))[favoured] + 0.5 / len(names)
    taken, propensities = drawn(rng, chances)
    log = {"action": names[taken].astype(str), "reward": (taken == labels) * 1.0, "propensity": propensities}
    return columns | log, chances[np.arange(len(labels)), labels]


class Shop:
    """Generated customers over some weeks. A discount sells more now, and teaches them to wait for the next one."""

    DISCOUNTS = np.array([0, 15, 30])

    def __init__(self, weeks=12):
        self.weeks = weeks

    def run(self, act, customers, seed=0, discount=1.0):
        """`act` gives a row of chances, or the names of actions. Returns the log, and each customer's return."""
        rng, steps = np.random.default_rng(seed), []
        keenness, thrift, spoiled = rng.normal(size=customers), rng.random(customers), np.zeros(customers)
        for week in range(self.weeks):
            state = {"keenness": keenness, "thrift": thrift, "spoiled": spoiled, "week": np.full(customers, week * 1.0)}
            if (chosen := act(state)).ndim == 1:
                chosen = (chosen.astype(int)[:, None] == self.DISCOUNTS) * 1.0
            taken, propensities = drawn(rng, chosen)
            off = self.DISCOUNTS[taken] / 30
            buys = rng.random(customers) < 1 / (1 + np.exp(0.5 - 0.5 * keenness - (1 + 2 * thrift) * off + 4 * spoiled))
            decision = {"action": self.DISCOUNTS[taken], "reward": buys * (10 - 3 * off), "propensity": propensities}
            steps.append(state | decision | {"id": np.arange(customers), "time": np.full(customers, week)})
            spoiled = 0.85 * spoiled + 0.15 * off
        returns = sum(discount**week * step["reward"] for week, step in enumerate(steps))
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}, returns

    def at_random(self, state):
        return np.full((len(state["week"]), 3), 1 / 3)


def play(name, act, episodes, seed=0, discount=1.0):
    """In a Gymnasium environment. `act` is as for the shop. Returns the log, and each episode's return."""
    import gymnasium

    worlds, rng, steps = [gymnasium.make(name) for _ in range(episodes)], np.random.default_rng(seed), []
    seen = {number: world.reset(seed=seed * episodes + number)[0] for number, world in enumerate(worlds)}
    totals = np.zeros(episodes)
    while seen:
        numbers, observed = np.array(list(seen)), np.array(list(seen.values()))
        state = {"place": [f"s{one}" for one in observed]} if observed.ndim == 1 else {}
        state = state or {f"x{at}": column.astype(float) for at, column in enumerate(observed.T)}
        if (chosen := act(state)).ndim == 1:
            chosen = np.eye(worlds[0].action_space.n)[chosen.astype(int)]
        taken, propensities = drawn(rng, chosen)
        results = [worlds[number].step(int(action)) for number, action in zip(numbers, taken, strict=True)]
        rewards = np.array([result[1] for result in results], float)
        totals[numbers] += discount ** len(steps) * rewards
        decision = {"action": taken, "reward": rewards, "propensity": propensities}
        steps.append(state | decision | {"episode": numbers, "time": np.full(len(numbers), len(steps))})
        seen = {number: one[0] for number, one in zip(numbers, results, strict=True) if not (one[2] or one[3])}
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}, totals


def mediocre(rule, actions, random_share):
    return lambda state: (1 - random_share) * np.eye(actions)[rule(state)] + random_share / actions


def lean(state):
    """For CartPole: push the way that the pole leans."""
    return (state["x2"] > 0) * 1
