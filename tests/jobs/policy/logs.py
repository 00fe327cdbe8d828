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


class Offers(Bandit):
    """Ten offers with amounts for rewards. The partner has twelve correlated numbers and two categories, which follow
    from four hidden traits. What an offer earns depends on those traits, some of them together with the shop's `age`.
    """

    def __init__(self, rows, *, seed=0):
        world, rng, actions = np.random.default_rng(7), np.random.default_rng([seed, 2]), 10
        traits, age, region = rng.normal(size=(rows, 4)), rng.normal(size=rows), rng.integers(12, size=rows)
        numbers = traits @ world.normal(size=(4, 12)) + 0.7 * rng.normal(size=(rows, 12))
        plan = (traits @ world.normal(size=(4, 6)) + rng.gumbel(size=(rows, 6))).argmax(1)
        causes = np.column_stack([traits[:, :2], np.abs(traits[:, 2]), traits[:, 3] * age, age])
        self.means = 10 + causes @ world.normal(size=(5, actions)) + 0.5 * world.normal(size=(12, actions))[region]
        self.logging = 0.7 * softmax(age[:, None] * world.normal(size=actions)) + 0.3 / actions
        taken, propensities = drawn(rng, self.logging)
        rewards = self.means[np.arange(rows), taken] + 4 * rng.normal(size=rows)
        self.shop = {"id": np.arange(rows), "age": age, "action": taken, "reward": rewards, "propensity": propensities}
        self.paper = {"id": np.arange(rows)} | {f"x{at}": np.exp(one / 2) for at, one in enumerate(numbers.T)}
        self.paper |= {"plan": [f"plan {one}" for one in plan], "region": [f"region {one}" for one in region]}


class Courses:
    """Generated learners over four lessons. A lesson in the style that suits a learner raises the level, and only the
    last step pays, by the level reached. The shop sees the level, and the partner has what tells the style.
    """

    def __init__(self, learners, *, seed=0, lessons=4):
        world, rng = np.random.default_rng(3), np.random.default_rng([seed, 3])
        columns, level, steps = rng.normal(size=(learners, 6)), np.zeros(learners), []
        suits = softmax(columns @ world.normal(size=(6, 3)) + [0.5, 0, 0])
        for lesson in range(lessons):
            taken, propensities = drawn(rng, np.full((learners, 3), 1 / 3))
            state = {"id": np.arange(learners), "episode": np.arange(learners), "time": np.full(learners, lesson)}
            state |= {"lesson": state["time"] * 1.0, "level": level}
            level = level + (rng.random(learners) < suits[np.arange(learners), taken])
            paid = level + rng.normal(size=learners) / 2 if lesson == lessons - 1 else np.zeros(learners)
            steps.append(state | {"action": taken, "reward": paid, "propensity": propensities})
        self.shop = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        self.paper = {"id": np.arange(learners)} | {f"x{at}": one for at, one in enumerate(columns.T)}
        self._suits, self._lessons = np.tile(suits, (lessons, 1)), lessons

    def value(self, actions):
        """The mean level that these actions, one for each row of the log, would reach."""
        return self._lessons * float(self._suits[np.arange(len(self._suits)), np.asarray(actions).astype(int)].mean())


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
